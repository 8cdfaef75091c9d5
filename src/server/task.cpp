#include "server/task.h"

#include "base/error.h"

namespace lockstep::api {
namespace {

// A snapshot costs a pass, which is more than reading fewer tokens again.
constexpr int64_t kOpeningWorthSnapshot = 64;

std::vector<ForcedTool> callable_tools(const Task& task) {
  std::vector<ForcedTool> tools;
  std::set<std::string> unknown = task.allowed_tools;
  for (const Tool& tool : task.conversation->tools) {
    if (!task.required_tool.empty() && tool.name != task.required_tool) continue;
    if (!task.allowed_tools.empty() && unknown.erase(tool.name) == 0) continue;
    tools.push_back({tool.name, tool.parameters, task.strict_tools.contains(tool.name)});
  }
  if (!unknown.empty()) fail("tool_choice allows {:.300?}, which is not among the function tools", *unknown.begin());
  if (tools.empty() && task.required_tool.empty()) fail("tool_choice asks for a call, but there are no function tools");
  if (tools.empty()) fail("tool_choice names {:?}, which is not among the function tools", task.required_tool);
  return tools;
}

std::unique_ptr<TokenMask> mask_for(const Task& task, const Service& service, ReplyStart start) {
  const MaskVocabulary& vocabulary = service.mask_vocabulary;
  const bool has_tools = task.conversation && !task.conversation->tools.empty();
  const bool asks_for_calls = task.tool_choice == ToolChoice::Required || !task.allowed_tools.empty();
  if (!asks_for_calls && (!has_tools || task.tool_choice == ToolChoice::None)) {
    if (!task.schema.empty()) return json_mask(vocabulary, task.schema, start);
    return has_tools ? no_call_mask(vocabulary, start) : nullptr;
  }
  if (!asks_for_calls && task.schema.empty() && task.strict_tools.empty()) return nullptr;

  const CallSyntax& syntax = service.chat_format->call_syntax();
  const bool parallel = task.parallel_calls && task.required_tool.empty();
  std::vector<ForcedTool> tools = callable_tools(task);
  if (task.tool_choice == ToolChoice::Required) return tool_call_mask(vocabulary, syntax, tools, parallel, start);
  if (!task.schema.empty()) return json_or_call_mask(vocabulary, task.schema, syntax, tools, parallel, start);
  // A mask is narrower than its schema, so the other tools may take any object.
  for (ForcedTool& tool : tools) {
    if (!tool.strict) tool.parameters = kAnyObjectSchema;
  }
  return tool_call_mask(vocabulary, syntax, tools, parallel, start, Calls::Optional);
}

// Agents add these as they go. At the front, each would make all of the conversation be read again.
void give_later_system_messages_to_user(std::vector<Message>& messages) {
  bool has_begun = false;
  for (Message& message : messages) {
    has_begun |= message.role != Role::System;
    if (has_begun && message.role == Role::System) message.role = Role::User;
  }
}

// Agents often end a conversation with the start of the reply that they want.
bool ends_in_unfinished_reply(const std::vector<Message>& messages) {
  return messages.back().role == Role::Assistant && messages.back().tool_calls.empty();
}

}  // namespace

PreparedTask prepare(Task task, const Service& service) {
  PreparedTask prepared{std::move(task.generation)};
  ReplyStart start = ReplyStart::Content;
  if (task.conversation) {
    if (!service.chat_format) {
      fail("this model has no known chat format; start the server with --chat-format, or use /v1/completions");
    }
    Conversation& conversation = *task.conversation;
    if (conversation.messages.empty()) fail("the conversation needs at least one message");
    if (task.pins_system_messages && service.chat_format->moves_system_messages()) {
      give_later_system_messages_to_user(conversation.messages);
    }
    conversation.continue_last = ends_in_unfinished_reply(conversation.messages);
    if (conversation.continue_last && !conversation.messages.back().content.empty() && !task.schema.empty()) {
      fail("a reply under a JSON schema cannot continue an assistant's message; leave out one of the two");
    }
    if (task.schema != kAnyObjectSchema) conversation.response_schema = task.schema;
    std::vector<Tool> all_tools = conversation.tools;
    std::erase_if(conversation.tools, [&](const Tool& tool) { return task.deferred_tools.contains(tool.name); });
    ChatPrompt prompt = service.chat_format->encode(conversation);
    conversation.tools = std::move(all_tools);
    start = prompt.reply_start;
    if (task.tool_choice == ToolChoice::None) prompt.has_tools = false;
    prepared.parser = service.chat_format->parser(prompt);
    prepared.generation.prompt = std::move(prompt.tokens);
    prepared.generation.snapshot_positions = {prompt.assistant_marker};
    if (prompt.opening_length >= kOpeningWorthSnapshot) {
      prepared.generation.snapshot_positions.push_back(prompt.opening_length);
    }
    prepared.generation.stop_tokens = service.chat_format->stop_tokens();
    prepared.generation.spell_control_tokens = true;
  }
  prepared.generation.mask = mask_for(task, service, start);
  prepared.allowed_tools = std::move(task.allowed_tools);
  return prepared;
}

}  // namespace lockstep::api
