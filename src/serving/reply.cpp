#include "serving/reply.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "sampling/candidates.h"

namespace lockstep {
namespace {

void add_log_probabilities(GeneratedToken& drawn, std::span<const float> logits, int64_t count) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const double log_total = largest + std::log(sum);
  drawn.log_probability = static_cast<float>(logits[drawn.token] - log_total);
  if (count == 0) return;
  std::vector<Candidate> top = likeliest(logits, std::min(count, std::ssize(logits)));
  std::ranges::stable_sort(top, std::greater(), &Candidate::logit);
  for (const auto& [token, logit] : top) drawn.top.push_back({token, static_cast<float>(logit - log_total)});
}

}  // namespace

Reply::Reply(const GenerationRequest& request, const Tokenizer& tokenizer, int64_t context_tokens)
    : request_(request),
      tokenizer_(tokenizer),
      context_tokens_(context_tokens),
      sampler_(request.sampling),
      stops_(request.stop_strings) {
  if (request.most_tokens < -1) fail("the token limit is {}; it must be a count, or -1 for none", request.most_tokens);
  if (request.top_log_probabilities < -1 || request.top_log_probabilities > kMostTopLogProbabilities) {
    fail("{} log-probabilities were asked for each token; the limit is {}", request.top_log_probabilities,
         kMostTopLogProbabilities);
  }
  for (Token token = 0; request.ignore_end && token < tokenizer.size(); ++token) {
    if (is_end(token)) banned_.push_back(token);
  }
}

bool Reply::is_end(Token token) const {
  return tokenizer_.ends_generation(token) || std::ranges::contains(request_.stop_tokens, token);
}

std::span<const float> Reply::restricted(std::span<const float> logits) {
  if (!request_.mask && banned_.empty()) return logits;
  restricted_.assign(logits.begin(), logits.end());
  if (request_.mask) {
    request_.mask->apply(restricted_);
    return restricted_;
  }
  for (const Token token : banned_) {
    if (token < std::ssize(logits)) restricted_[token] = -INFINITY;
  }
  return restricted_;
}

std::optional<GeneratedToken> Reply::draw(std::span<const float> logits, std::span<const Token> history) {
  if (request_.most_tokens == 0) {
    reason_ = FinishReason::TokenLimit;
    return {};
  }
  // Many models pad their vocabulary with rows that no text has.
  const std::span<const float> drawable = logits.first(std::min(std::ssize(logits), tokenizer_.size()));
  GeneratedToken drawn{.token = sampler_.sample(restricted(drawable), history)};
  ++generated_;
  if (is_end(drawn.token)) {
    reason_ = FinishReason::EndToken;
    return {};
  }
  if (request_.mask) request_.mask->accept(drawn.token);
  if (request_.top_log_probabilities >= 0) add_log_probabilities(drawn, drawable, request_.top_log_probabilities);
  if (request_.spell_control_tokens || !tokenizer_.is_control(drawn.token)) {
    drawn.text = stops_.push(characters_.push(tokenizer_.piece(drawn.token)));
  }

  if (stops_.met()) {
    reason_ = FinishReason::StopString;
  } else if (generated_ == request_.most_tokens) {
    reason_ = FinishReason::TokenLimit;
  } else if (std::ssize(history) + 1 >= context_tokens_) {
    reason_ = FinishReason::ContextFull;
  }
  return drawn;
}

Finished Reply::finish() {
  std::string text = stops_.push(characters_.finish());
  text += stops_.finish();
  return {.reason = stops_.met() ? FinishReason::StopString : reason_.value_or(FinishReason::TokenLimit),
          .text = std::move(text),
          .stop_string = stops_.met().value_or("")};
}

}  // namespace lockstep
