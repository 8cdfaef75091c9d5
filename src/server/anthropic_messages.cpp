// /v1/messages

#include <map>

#include "chat/prompt_json.h"
#include "server/common_fields.h"
#include "server/endpoints.h"
#include "server/random_id.h"
#include "server/reply.h"

namespace lockstep::api {
namespace {

// By name, the definitions of the deferred tools that no result has referred to yet.
using Definitions = std::map<std::string, std::string>;

// A deferred tool is described where a search first finds it, so that all before stays in the cache.
std::string read_result(const Field& content, Definitions& unseen) {
  if (!content.is_list()) return read_content(content, Role::Tool);
  std::string text;
  for (const Field& block : content.items()) {
    const bool refers = block["type"].text("") == "tool_reference";
    const auto definition = refers ? unseen.extract(block["tool_name"].text()) : Definitions::node_type();
    append_text(text, definition ? definition.mapped() : read_part(block, true));
  }
  return text;
}

// A user's turn holds the results of tools, which are messages of their own here.
void read_turn(const Field& turn, std::vector<Message>& messages, Definitions& unseen) {
  Message message{.role = read_role(turn["role"])};
  const Field content = turn["content"];
  if (!content) content.must_be("a string or an array of blocks");
  if (message.role == Role::System || !content.is_list()) {
    message.content = read_content(content, message.role);
    messages.push_back(std::move(message));
    return;
  }
  bool has_results = false;
  for (const Field& block : content.items()) {
    const std::string type = block["type"].text();
    if (type == "thinking") {
      append_text(message.reasoning, block["thinking"].text());
    } else if (type == "tool_use") {
      message.tool_calls.push_back({block["id"].text(), block["name"].text(), read_arguments(block["input"])});
    } else if (type == "tool_result") {
      has_results = true;
      messages.push_back({.role = Role::Tool,
                          .content = read_result(block["content"], unseen),
                          .tool_call_id = block["tool_use_id"].text()});
    } else if (type != "redacted_thinking" && type != "server_tool_use" && !type.ends_with("_tool_result")) {
      append_text(message.content, read_part(block, has_results));
    }
  }
  if (!has_results || !message.content.empty()) messages.push_back(std::move(message));
}

Definitions read_message_tools(const Field& list, Task& task) {
  const std::vector<Field> tools = list.items();
  // A search that the server is to run never happens here, so it would hide the deferred tools for good.
  const bool can_defer = std::ranges::none_of(
      tools, [](const Field& tool) { return tool["type"].text("").starts_with("tool_search_tool"); });
  Definitions deferred;
  for (const Field& tool : tools) {
    // Those without a schema are Anthropic's own, such as web search, and clients offer them unasked.
    if (!tool["input_schema"] && tool["type"].text("custom") != "custom") continue;
    add_tool(tool, tool["input_schema"], task);
    if (!can_defer || !tool["defer_loading"].flag()) continue;
    const Tool& added = task.conversation->tools.back();
    task.deferred_tools.insert(added.name);
    deferred[added.name] = tool_json(added);
  }
  return deferred;
}

void read_message_tool_choice(const Field& body, Task& task) {
  const Field choice = body["tool_choice"];
  const std::string type = choice["type"].text("auto");
  task.parallel_calls = !choice["disable_parallel_tool_use"].flag();
  if (type == "any" || type == "tool") {
    task.tool_choice = ToolChoice::Required;
    if (type == "tool") task.required_tool = choice["name"].text();
  } else if (type == "none") {
    task.tool_choice = ToolChoice::None;
  } else if (type != "auto") {
    choice["type"].refuse_value("use auto, any, tool or none");
  }
}

Task read_message_task(const Field& body, const Service& service) {
  body["mcp_servers"].refuse_unless();
  Task task = read_chat_task(body, service);
  task.pins_system_messages = true;
  Conversation& conversation = *task.conversation;
  const std::string system = read_content(body["system"], Role::System);
  if (!system.empty()) conversation.messages.push_back({Role::System, system});
  if (body["messages"].items().empty()) body["messages"].must_be("an array of at least one message");
  Definitions unseen = read_message_tools(body["tools"], task);
  for (const Field& turn : body["messages"].items()) read_turn(turn, conversation.messages, unseen);
  read_message_tool_choice(body, task);
  read_response_format(body["output_config"]["format"] | body["output_format"], task);
  // In this API a model thinks only when it is asked to, whatever the effort.
  const bool by_default = conversation.thinking.value_or(false);
  read_effort(body["output_config"]["effort"], conversation);
  conversation.thinking = body["thinking"] ? body["thinking"]["type"].text() != "disabled" : by_default;
  return task;
}

class MessageWriter : public ReplyWriter {
 public:
  explicit MessageWriter(std::string model) : model_(std::move(model)) {}

  Json whole(const Reply& reply) override {
    Json message = {
        {"id", id_}, {"type", "message"}, {"role", "assistant"}, {"model", model_}, {"content", Json::array()}};
    for (const ReplyPart& part : reply.parts) message["content"].push_back(block_json(part));
    message.update(ending_json(reply));
    message["usage"] = usage_json(reply.usage);
    return message;
  }

  void open(const Reply& reply) override { send_event("message_start", {{"message", whole(reply)}}); }
  void keep_alive() override { send_event("ping", Json::object()); }

  void begin_part(const Reply& reply) override {
    send_event("content_block_start",
               {{"index", reply.parts.size() - 1}, {"content_block", block_json(reply.parts.back())}});
  }

  void extend_part(const Reply& reply, const std::string& text) override {
    switch (reply.parts.back().kind) {
      case ReplyPart::Kind::Reasoning:
        return send_delta(reply, "thinking_delta", "thinking", text);
      case ReplyPart::Kind::Content:
        return send_delta(reply, "text_delta", "text", text);
      case ReplyPart::Kind::Call:
        return send_delta(reply, "input_json_delta", "partial_json", text);
    }
  }

  void end_part(const Reply& reply) override {
    if (reply.parts.back().kind == ReplyPart::Kind::Reasoning) {
      send_delta(reply, "signature_delta", "signature", kSignature);
    }
    send_event("content_block_stop", {{"index", reply.parts.size() - 1}});
  }

  void finish(const Reply& reply) override {
    send_event("message_delta", {{"delta", ending_json(reply)}, {"usage", usage_json(reply.usage)}});
    send_event("message_stop", Json::object());
  }

  void fail(const Reply& /*reply*/, const ApiError& error) override {
    send(error_body(error, ErrorShape::Anthropic), "error");
  }

 private:
  // Nothing checks it, but a client may drop reasoning that has none.
  static constexpr const char* kSignature = "lockstep";

  // The arguments of a call that was cut off are no JSON.
  static Json input_json(const std::string& arguments) {
    try {
      return parse_object(arguments, "the call");
    } catch (const Error&) {
      return Json::object();
    }
  }

  static Json block_json(const ReplyPart& part) {
    if (part.kind == ReplyPart::Kind::Content) return {{"type", "text"}, {"text", part.text}};
    if (part.kind == ReplyPart::Kind::Reasoning) {
      return {{"type", "thinking"}, {"thinking", part.text}, {"signature", part.text.empty() ? "" : kSignature}};
    }
    return {{"type", "tool_use"}, {"id", part.call_id}, {"name", part.name}, {"input", input_json(part.text)}};
  }

  static Json ending_json(const Reply& reply) {
    const auto ending = [](Json reason, Json sequence = nullptr) {
      return Json{{"stop_reason", std::move(reason)}, {"stop_sequence", std::move(sequence)}};
    };
    if (!reply.end) return ending(nullptr);
    if (reply.end->reason == FinishReason::StopString) return ending("stop_sequence", reply.end->stop_string);
    if (reply.end->reason == FinishReason::TokenLimit) return ending("max_tokens");
    if (reply.end->reason == FinishReason::ContextFull) return ending("model_context_window_exceeded");
    return ending(reply.has_calls() ? "tool_use" : "end_turn");
  }

  // The three kinds of input add up to the prompt.
  static Json usage_json(const Usage& usage) {
    return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", usage.cached_tokens},
            {"output_tokens", usage.generated_tokens}};
  }

  void send_delta(const Reply& reply, const char* type, const char* key, const std::string& text) {
    send_event("content_block_delta", {{"index", reply.parts.size() - 1}, {"delta", {{"type", type}, {key, text}}}});
  }

  void send_event(const char* type, const Json& details) {
    Json event = {{"type", type}};
    event.update(details);
    send(json_text(event), type);
  }

  std::string model_;
  std::string id_ = random_id("msg_");
};

}  // namespace

HttpResponse post_message(const ApiCall& call) {
  return answer(read_message_task(call.body, call.service), std::make_unique<MessageWriter>(call.service.model.name),
                call.request, call.service);
}

HttpResponse post_message_token_count(const ApiCall& call) {
  const PreparedTask prepared = prepare(read_message_task(call.body, call.service), call.service);
  return json_response({{"input_tokens", prepared.generation.prompt.size()}});
}

}  // namespace lockstep::api
