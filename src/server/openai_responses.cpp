// /v1/responses, without stored responses: the client sends the whole conversation each time.

#include <ctime>
#include <map>

#include "chat/prompt_json.h"
#include "server/common_fields.h"
#include "server/endpoints.h"
#include "server/random_id.h"
#include "server/reply_fields.h"

namespace lockstep::api {
namespace {

// The models know no namespaces of tools, so they see a namespace as the start of a name.
std::string qualified_name(const std::string& space, const std::string& name) {
  return space.empty() ? name : space + "__" + name;
}

// A tool as the client knows it. The models know only functions, so they see a free-form tool as one of a string.
struct ClientTool {
  std::string space;
  std::string name;
  bool is_free_form;
};
using ClientTools = std::map<std::string, ClientTool>;  // by qualified name

constexpr std::string_view kFreeFormSchema =
    R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]})";

std::string free_form_arguments(const std::string& input) {
  return arguments_as_written(json_text({{"input", input}}));
}

// Arguments of another shape are passed on as they are, so that the tool's complaint reaches the model.
std::string free_form_input(const std::string& arguments) {
  const std::vector<CallArgument> members = call_arguments(arguments);
  const auto input = std::ranges::find(members, "input", &CallArgument::name);
  return input != members.end() ? input->value : arguments;
}

// Clients offer web search and the like unasked, so tools that the server would have to run are left out.
void read_response_tool(const Field& tool, const std::string& space, Task& task, ClientTools& known) {
  const std::string type = tool["type"].text("function");
  if (type != "function" && type != "custom") return;
  add_tool(tool, tool["parameters"], task, qualified_name(space, ""));
  Tool& added = task.conversation->tools.back();
  known[added.name] = {space, tool["name"].text(), type == "custom"};
  if (type != "custom") return;
  added.parameters = kFreeFormSchema;
  if (const Field format = tool["format"]; format["definition"]) {
    append_text(added.description,
                "The input's " + format["syntax"].text() + " grammar:\n" + format["definition"].text());
  }
}

void read_response_tools(const Field& tools, Task& task, ClientTools& known) {
  for (const Field& tool : tools.items()) {
    if (tool["type"].text() != "namespace") {
      read_response_tool(tool, "", task, known);
      continue;
    }
    for (const Field& member : tool["tools"].items()) read_response_tool(member, tool["name"].text(), task, known);
  }
}

// One reply comes back as several items: its reasoning, its text and each of its calls.
Message& assistant_turn(std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != Role::Assistant) messages.push_back({.role = Role::Assistant});
  return messages.back();
}

void read_input_item(const Field& item, std::vector<Message>& messages) {
  const std::string type = item["type"].text("message");
  if (type == "message") {
    const Role role = read_role(item["role"]);
    const std::string text = read_content(item["content"], role);
    role == Role::Assistant ? append_text(assistant_turn(messages).content, text) : messages.push_back({role, text});
  } else if (type == "reasoning") {
    const std::string text = read_content(item["content"], Role::Assistant);
    append_text(assistant_turn(messages).reasoning,
                text.empty() ? read_content(item["summary"], Role::Assistant) : text);
  } else if (type == "function_call" || type == "custom_tool_call") {
    const std::string arguments =
        type == "function_call" ? read_arguments(item["arguments"]) : free_form_arguments(item["input"].text());
    assistant_turn(messages).tool_calls.push_back(
        {item["call_id"].text(), qualified_name(item["namespace"].text(""), item["name"].text()), arguments});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({.role = Role::Tool,
                        .content = read_content(item["output"], Role::Tool),
                        .tool_call_id = item["call_id"].text("")});
  } else if (type != "web_search_call") {
    item["type"].refuse_value("send messages, reasoning, function calls and their outputs");
  }
}

struct ResponseTask {
  Task task;
  ClientTools tools;
};

ResponseTask read_response_task(const Field& body, const Service& service) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (body[name]) body[name].refuse_value("nothing is stored here, so send the whole conversation as input");
  }
  body["background"].refuse_unless(false);
  Task task = read_chat_task(body, service);
  task.pins_system_messages = true;
  std::vector<Message>& messages = task.conversation->messages;
  const std::string instructions = read_content(body["instructions"], Role::System);
  if (!instructions.empty()) messages.push_back({Role::System, instructions});
  ClientTools tools;
  read_response_tools(body["tools"], task, tools);
  const Field input = body["input"];
  if (input.is_list()) {
    for (const Field& item : input.items()) {
      const bool adds_tools = item["type"].text("") == "additional_tools";
      adds_tools ? read_response_tools(item["tools"], task, tools) : read_input_item(item, messages);
    }
  } else {
    messages.push_back({Role::User, input.text()});
  }
  read_tool_choice(body, task);
  read_response_format(body["text"]["format"], task);
  read_effort(body["reasoning"]["effort"], *task.conversation);
  task.conversation->keep_reasoning = body["reasoning"]["context"].text("") == "all_turns";
  for (const Field& extra : body["include"].items()) {
    if (extra.text() != "message.output_text.logprobs") continue;
    task.generation.top_log_probabilities = body["top_logprobs"].integer(0, kMostTopLogProbabilities, 0);
  }
  return {std::move(task), std::move(tools)};
}

class ResponseWriter : public ReplyWriter {
 public:
  ResponseWriter(const ApiCall& call, const ResponseTask& read)
      : tokenizer_(call.service.tokenizer),
        tools_(read.tools),
        scores_(read.task.generation.top_log_probabilities >= 0),
        id_(random_id("")),
        head_({{"id", "resp_" + id_},
               {"object", "response"},
               {"created_at", std::time(nullptr)},
               {"model", call.service.model.name},
               {"status", "in_progress"},
               {"error", nullptr},
               {"incomplete_details", nullptr},
               {"output", Json::array()},
               {"store", false},
               {"parallel_tool_calls", read.task.parallel_calls},
               {"tool_choice", call.body["tool_choice"].copy("auto")},
               {"tools", call.body["tools"].copy(Json::array())},
               {"metadata", call.body["metadata"].copy(Json::object())}}) {}

  Json whole(const Reply& reply) override {
    Json response = head_;
    response["status"] = reply.was_cut_off() ? "incomplete" : "completed";
    if (reply.was_cut_off()) response["incomplete_details"] = {{"reason", "max_output_tokens"}};
    for (size_t i = 0; i < reply.parts.size(); ++i) response["output"].push_back(finished_item(reply, i));
    const Usage& usage = reply.usage;
    response["usage"] = {{"input_tokens", usage.prompt_tokens},
                         {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
                         {"output_tokens", usage.generated_tokens},
                         {"output_tokens_details", {{"reasoning_tokens", reply.reasoning_tokens}}},
                         {"total_tokens", usage.prompt_tokens + usage.generated_tokens}};
    return response;
  }

  void open(const Reply& /*reply*/) override {
    send_event("created", {{"response", head_}});
    send_event("in_progress", {{"response", head_}});
  }

  // Clients that time out between events do not count a comment as one.
  void keep_alive() override { send_event("in_progress", {{"response", head_}}); }

  void begin_part(const Reply& reply) override {
    const size_t index = reply.parts.size() - 1;
    send_event("output_item.added", {{"output_index", index}, {"item", item_json(reply, index, "in_progress")}});
    if (reply.parts.back().kind == ReplyPart::Kind::Call) return;
    send_about_part(reply, "content_part.added", {{"part", content_json(reply.parts.back(), {})}});
  }

  void extend_part(const Reply& reply, const std::string& text) override {
    const ReplyPart& part = reply.parts.back();
    Json event = {{"delta", text}};
    const auto tokens = unsent_tokens(reply);
    if (tool_of(part).is_free_form) return;  // its input is known only when the arguments are whole
    if (part.kind == ReplyPart::Kind::Content) event["logprobs"] = scores_json(tokens);
    send_about_part(reply, text_name(part) + ".delta", std::move(event));
  }

  void end_part(const Reply& reply) override {
    const size_t index = reply.parts.size() - 1;
    const ReplyPart& part = reply.parts.back();
    const Json item = finished_item(reply, index);
    if (tool_of(part).is_free_form) {
      send_about_part(reply, "custom_tool_call_input.delta", {{"delta", item["input"]}});
      send_about_part(reply, "custom_tool_call_input.done", {{"input", item["input"]}});
    } else if (part.kind == ReplyPart::Kind::Call) {
      send_about_part(reply, text_name(part) + ".done", {{"name", item["name"]}, {"arguments", part.text}});
    } else {
      const Json scores = item["content"][0].value("logprobs", Json::array());
      send_about_part(reply, text_name(part) + ".done", {{"text", part.text}, {"logprobs", scores}});
      send_about_part(reply, "content_part.done", {{"part", item["content"][0]}});
    }
    send_event("output_item.done", {{"output_index", index}, {"item", item}});
  }

  void finish(const Reply& reply) override {
    send_event(reply.was_cut_off() ? "incomplete" : "completed", {{"response", whole(reply)}});
  }

  void fail(const Reply& /*reply*/, const ApiError& error) override {
    const Json details = Json::parse(error_body(error, ErrorShape::OpenAi))["error"];
    Json response = head_;
    response["status"] = "failed";
    // The clients' types allow only a few codes here.
    const Json code = refuses_in_stream(error) ? details["code"] : Json("server_error");
    response["error"] = {{"code", code}, {"message", details["message"]}};
    send_event("failed", {{"response", response}});
  }

  // As OpenAI's own server does.
  bool refuses_in_stream(const ApiError& error) const override { return error.kind == ApiError::Kind::ContextOverflow; }

 private:
  static std::string text_name(const ReplyPart& part) {
    if (part.kind == ReplyPart::Kind::Call) return "function_call_arguments";
    return part.kind == ReplyPart::Kind::Content ? "output_text" : "reasoning_text";
  }

  // A model may call a tool that it was not given.
  ClientTool tool_of(const ReplyPart& part) const {
    const auto found = tools_.find(part.name);
    return found != tools_.end() ? found->second : ClientTool{.name = part.name};
  }

  std::string item_id(size_t index) const { return "item_" + id_ + "_" + std::to_string(index); }

  Json scores_json(std::span<const GeneratedToken> tokens) const {
    return scores_ ? log_probabilities_json(tokens, tokenizer_) : Json::array();
  }

  Json content_json(const ReplyPart& part, std::span<const GeneratedToken> tokens) const {
    Json content = {{"type", text_name(part)}, {"text", part.text}};
    if (part.kind == ReplyPart::Kind::Content) {
      content.update({{"annotations", Json::array()}, {"logprobs", scores_json(tokens)}});
    }
    return content;
  }

  Json item_json(const Reply& reply, size_t index, const char* status) const {
    const ReplyPart& part = reply.parts[index];
    Json item = {{"id", item_id(index)}, {"status", status}};
    if (part.kind == ReplyPart::Kind::Call) {
      const ClientTool tool = tool_of(part);
      item.update({{"call_id", part.call_id}, {"name", tool.name}});
      if (!tool.space.empty()) item["namespace"] = tool.space;
      item["type"] = tool.is_free_form ? "custom_tool_call" : "function_call";
      item[tool.is_free_form ? "input" : "arguments"] = tool.is_free_form ? free_form_input(part.text) : part.text;
    } else if (part.kind == ReplyPart::Kind::Content) {
      item.update({{"type", "message"}, {"role", "assistant"}, {"content", Json::array()}});
    } else {
      item.update({{"type", "reasoning"}, {"summary", Json::array()}, {"content", Json::array()}});
    }
    return item;
  }

  Json finished_item(const Reply& reply, size_t index) const {
    const bool cut_off = reply.was_cut_off() && index + 1 == reply.parts.size();
    Json item = item_json(reply, index, cut_off ? "incomplete" : "completed");
    if (item.contains("content")) {
      item["content"].push_back(
          content_json(reply.parts[index], std::span(reply.tokens).subspan(reply.reasoning_tokens)));
    }
    return item;
  }

  void send_about_part(const Reply& reply, const std::string& name, Json event) {
    const size_t index = reply.parts.size() - 1;
    event.update({{"item_id", item_id(index)}, {"output_index", index}});
    if (reply.parts.back().kind != ReplyPart::Kind::Call) event["content_index"] = 0;
    send_event(name, event);
  }

  void send_event(const std::string& name, const Json& details) {
    const std::string type = "response." + name;
    Json event = {{"type", type}, {"sequence_number", events_++}};
    event.update(details);
    send(json_text(event), type);
  }

  const Tokenizer& tokenizer_;
  ClientTools tools_;
  bool scores_;
  std::string id_;
  Json head_;
  int64_t events_ = 0;
};

}  // namespace

HttpResponse post_response(const ApiCall& call) {
  ResponseTask read = read_response_task(call.body, call.service);
  auto writer = std::make_unique<ResponseWriter>(call, read);
  return answer(std::move(read.task), std::move(writer), call.request, call.service);
}

HttpResponse post_response_token_count(const ApiCall& call) {
  const PreparedTask prepared = prepare(read_response_task(call.body, call.service).task, call.service);
  return json_response({{"object", "response.input_tokens"}, {"input_tokens", prepared.generation.prompt.size()}});
}

}  // namespace lockstep::api
