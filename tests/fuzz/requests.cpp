// Any body for each endpoint, in each chat format. The context is so short that only the shortest prompts are
// answered; the others are translated in full and then refused.

#include "backend/reference/reference_device.h"
#include "fuzz/target.h"
#include "server/api_error.h"
#include "server/endpoints.h"
#include "support/files.h"
#include "support/models.h"

namespace lockstep::fuzz {
namespace {

constexpr std::string_view kChatBody = R"({"messages": [{"role": "system", "content": "Be brief."},
  {"role": "user", "content": [{"type": "text", "text": "a \ud83d\ude00"}]},
  {"role": "assistant", "content": "<think>b</think>c", "reasoning_content": "", "tool_calls": [
    {"id": "1", "function": {"name": "f", "arguments": "{\"a\":1}"}},
    {"id": "2", "function": {"name": "f", "arguments": {}}}]},
  {"role": "tool", "tool_call_id": "2", "content": "d"}],
  "tools": [{"type": "function", "function": {"name": "f", "description": "e", "strict": true,
    "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}}}}],
  "tool_choice": {"type": "function", "function": {"name": "f"}}, "parallel_tool_calls": false, "reasoning_effort": "high",
  "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "array"}}},
  "chat_template_kwargs": {"thinking": true, "drop_thinking": false}, "logprobs": true, "top_logprobs": 2})";

constexpr std::string_view kMessagesBody = R"({"system": [{"type": "text", "text": "x-anthropic-billing-header: a\nb"}],
  "messages": [{"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": "a"}}]},
  {"role": "assistant", "content": [{"type": "thinking", "thinking": "b"},
    {"type": "tool_use", "id": "1", "name": "f", "input": {"a": "b"}}]},
  {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "image"},
    {"type": "tool_reference", "tool_name": "g"}]}]},
  {"role": "assistant", "content": "c"}], "tools": [{"name": "f", "input_schema": {"type": "object"}},
    {"name": "g", "input_schema": {}, "defer_loading": true}],
  "tool_choice": {"type": "any"}, "thinking": {"type": "enabled"}, "output_config": {"effort": "max"},
  "stop_sequences": ["a"], "max_tokens": 2})";

constexpr std::string_view kResponsesBody = R"({"instructions": "a", "input": [{"role": "developer", "content": "b"},
  {"type": "reasoning", "summary": [{"type": "summary_text", "text": "c"}]},
  {"type": "function_call", "call_id": "1", "namespace": "n", "name": "f", "arguments": "{}"},
  {"type": "custom_tool_call", "call_id": "2", "name": "g", "input": "d"},
  {"type": "function_call_output", "call_id": "1", "output": "e"}],
  "tools": [{"type": "namespace", "name": "n", "tools": [{"name": "f", "parameters": {}}]}, {"type": "web_search"},
    {"type": "custom", "name": "g", "format": {"syntax": "lark", "definition": "h"}}],
  "text": {"format": {"type": "json_object"}}, "reasoning": {"effort": 40}, "stream": true,
  "include": ["message.output_text.logprobs"]})";

constexpr std::string_view kCompletionBody = R"({"prompt": [65, "a"], "max_tokens": 1, "temperature": 0.7, "top_k": 5,
  "top_p": 0.9, "min_p": 0.1, "repeat_penalty": 1.1, "repeat_last_n": 2, "frequency_penalty": 0.5, "presence_penalty": 0.5,
  "seed": 1, "stop": "a", "ignore_eos": true, "cache_prompt": false, "id_slot": 0, "logprobs": 1, "n_probs": 1, "n": 1,
  "echo": false, "stream": true, "stream_options": {"include_usage": true}, "return_progress": true,
  "timings_per_token": true, "json_schema": {"type": "string"}})";

constexpr std::string_view kTokensBody =
    R"({"content": "a é", "add_special": true, "with_pieces": true, "parse_special": false, "tokens": [65, 200]})";

constexpr std::pair<api::HttpResponse (*)(const api::ApiCall&), std::string_view> kEndpoints[] = {
    {api::post_chat_completion, kChatBody},
    {api::post_message, kMessagesBody},
    {api::post_message_token_count, kMessagesBody},
    {api::post_response, kResponsesBody},
    {api::post_response_token_count, kResponsesBody},
    {api::post_text_completion, kCompletionBody},
    {api::post_llama_completion, kCompletionBody},
    {api::post_tokenize, kTokensBody},
    {api::post_detokenize, kTokensBody},
};

class PatientClient : public api::HttpRequest {
 public:
  const std::string& method() const override { return nothing_; }
  const std::string& path() const override { return nothing_; }
  std::string header(const std::string& /*name*/) const override { return {}; }
  std::string parameter(const std::string& /*name*/) const override { return {}; }
  std::string read_body() const override { return {}; }
  bool client_left() const override { return false; }

 private:
  std::string nothing_;
};

void check_events(std::string_view stream) {
  require(stream.ends_with("\n\n"), "a stream ends with a whole event");
  for (size_t end = 0; (end = stream.find('\n')) != stream.npos; stream.remove_prefix(end + 1)) {
    const std::string_view line = stream.substr(0, end);
    if (line.empty() || line.starts_with("event: ") || line.starts_with(':') || line == "data: [DONE]") continue;
    require(line.starts_with("data: ") && api::Json::parse(line.substr(6)).is_object(), "an event holds an object");
  }
}

class TinyServer {
 public:
  TinyServer() {
    for (const std::string& name : ChatFormat::names()) {
      services_.push_back({.options = {.defaults = {.seed = 1}},
                           .tokenizer = tokenizer_,
                           .chat_format = ChatFormat::choose({}, tokenizer_, name),
                           .mask_vocabulary = MaskVocabulary(tokenizer_),
                           .scheduler = scheduler_});
    }
  }

  void post(std::string_view whole) const {
    const Input input(whole);
    api::HttpResponse response;
    try {
      const api::Json body = api::parse_object(input.rest, "the body");
      response = kEndpoints[input.first_option % std::size(kEndpoints)].first(
          {PatientClient(), api::Field(body), "", services_[input.second_option % services_.size()]});
    } catch (const Error& error) {
      const api::ApiError refusal = api::ApiError::from(error);
      const auto shape = static_cast<api::ErrorShape>(input.second_option % 3);
      require(status_of(refusal, shape) == 400, std::string("the client is to blame for: ") + error.what());
      require(api::Json::parse(error_body(refusal, shape)).contains("error"), "a refusal is JSON");
      if (refusal.kind != api::ApiError::Kind::ContextOverflow) throw;
      return;
    }
    if (!response.stream) return require(api::Json::parse(response.body).is_object(), "an answer is an object");
    std::string events;
    response.stream([&](std::string_view bytes) {
      events += bytes;
      return true;
    });
    check_events(events);
  }

 private:
  test::LoadedModel model_{test::test_data("golden/qwen3/model.gguf"), {}, test::place_on(make_reference_device())};
  Engine engine_{model_.model, {.context_tokens = 4}};
  Tokenizer tokenizer_{model_.file.metadata()};
  Scheduler scheduler_{engine_, tokenizer_, {}};
  std::vector<api::Service> services_;
};

}  // namespace

Target request_target() {
  Target target{
      .run = [server = std::make_shared<TinyServer>()](std::string_view input) { server->post(input); },
      .words = {"system", "user", "assistant", "tool", "none", "auto", "required", "function", "text", "refusal",
                "disabled", "json_schema", "tool_reference", "</think>", "\\ud83d", "\\udc00", "{\"a\": \"\\u00e9\"}"},
      .is_json = true};
  for (size_t index = 0; index < std::size(kEndpoints); ++index) {
    for (const size_t format : {0, 7, 10, 12})
      target.seeds.push_back(with_options(index, format, kEndpoints[index].second));
  }
  return target;
}

}  // namespace lockstep::fuzz
