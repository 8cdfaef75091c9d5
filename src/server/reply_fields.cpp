#include "server/reply_fields.h"

namespace lockstep::api {
namespace {

Json score_json(Token token, float value, const Tokenizer& tokenizer) {
  const std::string_view piece = tokenizer.piece(token);
  return {{"id", token}, {"token", piece}, {"bytes", bytes_json(piece)}, {"logprob", value}};
}

}  // namespace

Json timings_json(const Usage& usage) {
  Json timings = {{"cache_n", usage.cached_tokens}};
  const auto add = [&timings](const std::string& name, int64_t tokens, double seconds) {
    timings[name + "_n"] = tokens;
    timings[name + "_ms"] = seconds * 1000;
    timings[name + "_per_token_ms"] = tokens > 0 ? seconds * 1000 / static_cast<double>(tokens) : 0;
    timings[name + "_per_second"] = seconds > 0 ? static_cast<double>(tokens) / seconds : 0;
  };
  add("prompt", usage.prompt_tokens - usage.cached_tokens, usage.prompt_seconds);
  add("predicted", usage.generated_tokens, usage.generation_seconds);
  timings["draft_n"] = usage.drafted_tokens;
  timings["draft_n_accepted"] = usage.accepted_tokens;
  return timings;
}

Json progress_json(const PromptProgress& progress) {
  return {{"total", progress.total},
          {"cache", progress.cached},
          {"processed", progress.done},
          {"time_ms", static_cast<int64_t>(progress.seconds * 1000)}};
}

Json bytes_json(std::string_view bytes) { return std::vector<uint8_t>(bytes.begin(), bytes.end()); }

Json log_probabilities_json(std::span<const GeneratedToken> tokens, const Tokenizer& tokenizer) {
  Json list = Json::array();
  for (const GeneratedToken& token : tokens) {
    Json top = Json::array();
    for (const LogProbability& other : token.top) top.push_back(score_json(other.token, other.value, tokenizer));
    list.push_back(score_json(token.token, token.log_probability, tokenizer));
    list.back()["top_logprobs"] = std::move(top);
  }
  return list;
}

}  // namespace lockstep::api
