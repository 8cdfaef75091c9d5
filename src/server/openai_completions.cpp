// /v1/chat/completions, the prompt that it writes (/apply-template), and /v1/completions

#include <ctime>

#include "server/common_fields.h"
#include "server/endpoints.h"
#include "server/random_id.h"
#include "server/reply_fields.h"
#include "text/utf8.h"

namespace lockstep::api {
namespace {

Message read_chat_message(const Field& field) {
  Message message{.role = read_role(field["role"])};
  message.content = read_content(field["content"] | field["refusal"], message.role);
  if (field["function_call"]) field["function_call"].refuse_value("use tool_calls");
  message.reasoning = (field["reasoning_content"] | field["reasoning"]).text("");
  message.tool_call_id = field["tool_call_id"].text("");
  for (const Field& call : field["tool_calls"].items()) {
    const Field function = call["function"];
    message.tool_calls.push_back({call["id"].text(""), function["name"].text(), read_arguments(function["arguments"])});
  }
  return message;
}

// Every server has had its own spelling of these.
void read_chat_thinking(const Field& body, Conversation& conversation) {
  const Field arguments = body["chat_template_kwargs"];
  read_effort(body["reasoning_effort"] | body["reasoning"]["effort"] | arguments["reasoning_effort"], conversation);
  const Field thinking = body["thinking"] | body["enable_thinking"] | body["reasoning"]["enabled"] |
                         arguments["thinking"] | arguments["enable_thinking"];
  if (thinking) conversation.thinking = thinking.is_object() ? thinking["type"].text() != "disabled" : thinking.flag();
  if (arguments["thinking_mode"]) conversation.thinking = arguments["thinking_mode"].text() != "chat";
  conversation.keep_reasoning = !arguments["drop_thinking"].flag(true);
}

// What the two kinds of completion share: the envelope around one choice.
class ChoiceWriter : public ReplyWriter {
 public:
  ChoiceWriter(const ApiCall& call, const Task& task, const char* id_prefix, const char* chunk_type)
      : tokenizer_(call.service.tokenizer),
        scores_(task.generation.top_log_probabilities >= 0),
        extras_(call.body),
        streams_usage_(call.body["stream_options"]["include_usage"].flag()),
        head_({{"id", random_id(id_prefix)},
               {"object", chunk_type},
               {"created", std::time(nullptr)},
               {"model", call.service.model.name}}) {}

  void progress(const PromptProgress& progress) override {
    if (!extras_.progress) return;
    Json chunk = envelope(empty_choice(), {}, nullptr);
    chunk["prompt_progress"] = progress_json(progress);
    send(json_text(chunk));
  }

  void finish(const Reply& reply) override {
    Json last = envelope(empty_choice(), unsent_tokens(reply), finish_reason(reply));
    if (streams_usage_) {
      send(json_text(last));
      last["choices"] = Json::array();
      last["usage"] = usage_json(reply);
    }
    last["timings"] = timings_json(reply.usage);
    send(json_text(last));
    send("[DONE]");
  }

  void fail(const Reply& /*reply*/, const ApiError& error) override { send(error_body(error, ErrorShape::OpenAi)); }

 protected:
  virtual Json empty_choice() const = 0;
  virtual Json scores_json(std::span<const GeneratedToken> tokens) = 0;

  void send_choice(const Reply& reply, Json choice) {
    Json chunk = envelope(std::move(choice), unsent_tokens(reply), nullptr);
    if (extras_.timings && !reply.tokens.empty()) chunk["timings"] = timings_json(reply.usage);
    send(json_text(chunk));
  }

  Json whole_with(const Reply& reply, Json choice) {
    Json whole = envelope(std::move(choice), reply.tokens, finish_reason(reply));
    whole["usage"] = usage_json(reply);
    whole["timings"] = timings_json(reply.usage);
    return whole;
  }

  const Tokenizer& tokenizer_;

 private:
  static Json finish_reason(const Reply& reply) {
    return reply.was_cut_off() ? "length" : reply.has_calls() ? "tool_calls" : "stop";
  }

  static Json usage_json(const Reply& reply) {
    const Usage& usage = reply.usage;
    return {{"prompt_tokens", usage.prompt_tokens},
            {"completion_tokens", usage.generated_tokens},
            {"total_tokens", usage.prompt_tokens + usage.generated_tokens},
            {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
            {"completion_tokens_details", {{"reasoning_tokens", reply.reasoning_tokens}}}};
  }

  Json envelope(Json choice, std::span<const GeneratedToken> tokens, Json reason) {
    choice["index"] = 0;
    choice["logprobs"] = scores_ && !tokens.empty() ? scores_json(tokens) : Json();
    choice["finish_reason"] = std::move(reason);
    Json envelope = head_;
    envelope["choices"].push_back(std::move(choice));
    return envelope;
  }

  bool scores_;
  StreamExtras extras_;
  bool streams_usage_;
  Json head_;
};

class ChatWriter : public ChoiceWriter {
 public:
  ChatWriter(const ApiCall& call, const Task& task) : ChoiceWriter(call, task, "chatcmpl-", "chat.completion.chunk") {}

  Json whole(const Reply& reply) override {
    const std::string content = reply.joined(ReplyPart::Kind::Content);
    const std::string reasoning = reply.joined(ReplyPart::Kind::Reasoning);
    Json message = {{"role", "assistant"}, {"content", content.empty() && reply.has_calls() ? Json() : Json(content)}};
    if (!reasoning.empty()) message["reasoning_content"] = reasoning;
    for (const ReplyPart& part : reply.parts) {
      if (part.kind == ReplyPart::Kind::Call) message["tool_calls"].push_back(call_json(part));
    }
    Json whole = whole_with(reply, {{"message", message}});
    whole["object"] = "chat.completion";
    return whole;
  }

  void open(const Reply& reply) override { send_delta(reply, {{"role", "assistant"}, {"content", ""}}); }

  void begin_part(const Reply& reply) override {
    if (reply.parts.back().kind != ReplyPart::Kind::Call) return;
    ++call_index_;
    send_call(reply, call_json(reply.parts.back()));
  }

  void extend_part(const Reply& reply, const std::string& text) override {
    const ReplyPart::Kind kind = reply.parts.back().kind;
    if (kind == ReplyPart::Kind::Call) return send_call(reply, {{"function", {{"arguments", text}}}});
    send_delta(reply, {{kind == ReplyPart::Kind::Content ? "content" : "reasoning_content", text}});
  }

 private:
  static Json call_json(const ReplyPart& part) {
    return {{"id", part.call_id}, {"type", "function"}, {"function", {{"name", part.name}, {"arguments", part.text}}}};
  }

  Json empty_choice() const override { return {{"delta", Json::object()}}; }

  Json scores_json(std::span<const GeneratedToken> tokens) override {
    return {{"content", log_probabilities_json(tokens, tokenizer_)}};
  }

  void send_delta(const Reply& reply, const Json& delta) { send_choice(reply, {{"delta", delta}}); }

  void send_call(const Reply& reply, Json call) {
    call["index"] = call_index_;
    send_delta(reply, {{"tool_calls", Json::array({call})}});
  }

  int call_index_ = -1;
};

class TextWriter : public ChoiceWriter {
 public:
  TextWriter(const ApiCall& call, const Task& task) : ChoiceWriter(call, task, "cmpl-", "text_completion") {
    if (!call.body["echo"].flag()) return;
    if (task.generation.top_log_probabilities >= 0)
      lockstep::fail("echo with logprobs is not supported; ask for one of them");
    const Field prompt = call.body["prompt"];
    echo_ = prompt.is_text() ? prompt.text() : tokenizer_.decode(task.generation.prompt);
  }

  Json whole(const Reply& reply) override {
    return whole_with(reply, {{"text", echo_ + reply.joined(ReplyPart::Kind::Content)}});
  }

  void open(const Reply& reply) override {
    if (!echo_.empty()) extend_part(reply, echo_);
  }

  void extend_part(const Reply& reply, const std::string& text) override { send_choice(reply, {{"text", text}}); }

 private:
  Json empty_choice() const override { return {{"text", ""}}; }

  Json scores_json(std::span<const GeneratedToken> tokens) override {
    Json scores;
    for (const GeneratedToken& token : tokens) {
      Json top = Json::object();
      for (const LogProbability& other : token.top)
        top.emplace(std::string(tokenizer_.piece(other.token)), other.value);
      scores["tokens"].push_back(tokenizer_.piece(token.token));
      scores["token_logprobs"].push_back(token.log_probability);
      scores["top_logprobs"].push_back(std::move(top));
      scores["text_offset"].push_back(characters_);
      characters_ += character_count(token.text);
    }
    return scores;
  }

  std::string echo_;
  int64_t characters_ = 0;
};

Task read_chat_completion_task(const Field& body, const Service& service) {
  if (body["web_search_options"]) body["web_search_options"].refuse_value("offer a search function in tools");
  Task task = read_chat_task(body, service);
  // This API has no limit of 0. It is what some clients send for none. llama-server's n_predict means it.
  if (task.generation.most_tokens == 0 && !body["n_predict"])
    task.generation.most_tokens = service.options.defaults.most_tokens;
  if (!body["messages"]) body["messages"].must_be("an array");
  for (const Field& message : body["messages"].items())
    task.conversation->messages.push_back(read_chat_message(message));
  for (const Field& tool : body["tools"].items()) {
    if (tool["type"].text("function") != "function") tool["type"].refuse_value("use function tools");
    add_tool(tool["function"], tool["function"]["parameters"], task);
  }
  if (body["functions"]) body["functions"].refuse_value("use tools");
  read_tool_choice(body, task);
  read_response_format(body["response_format"], task);
  read_chat_thinking(body, *task.conversation);
  if (body["logprobs"].flag()) {
    task.generation.top_log_probabilities = body["top_logprobs"].integer(0, kMostTopLogProbabilities, 0);
  }
  return task;
}

}  // namespace

HttpResponse post_apply_template(const ApiCall& call) {
  const PreparedTask prepared = prepare(read_chat_completion_task(call.body, call.service), call.service);
  const std::vector<Token>& tokens = prepared.generation.prompt;
  return json_response({{"prompt", call.service.tokenizer.decode(tokens)}, {"tokens", tokens}});
}

HttpResponse post_chat_completion(const ApiCall& call) {
  Task task = read_chat_completion_task(call.body, call.service);
  auto writer = std::make_unique<ChatWriter>(call, task);
  return answer(std::move(task), std::move(writer), call.request, call.service);
}

HttpResponse post_text_completion(const ApiCall& call) {
  Task task = read_task(call.body, call.service);
  task.generation.prompt = read_prompt(call.body["prompt"], call.service);
  task.generation.top_log_probabilities = call.body["logprobs"].integer(0, kMostTopLogProbabilities, -1);
  read_response_format(call.body["response_format"], task);
  auto writer = std::make_unique<TextWriter>(call, task);
  return answer(std::move(task), std::move(writer), call.request, call.service);
}

}  // namespace lockstep::api
