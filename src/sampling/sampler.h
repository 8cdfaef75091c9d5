#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/numbers.h"

namespace lockstep {

// As in llama.cpp, these apply in the order: penalties, top-k, top-p, min-p, temperature.
struct SamplingOptions {
  float temperature = 0.8f;     // 0 takes the likeliest token
  int64_t top_k = 40;           // 0 or -1 is off
  float top_p = 0.95f;          // keeps the fewest tokens with this share of what top-k left; 1 is off
  float min_p = 0.05f;          // keeps tokens at least this likely relative to the likeliest; 0 is off
  float repeat_penalty = 1;     // divides a recent token's positive logit and multiplies a negative one
  float frequency_penalty = 0;  // taken off a logit for each recent occurrence
  float presence_penalty = 0;   // taken off a recent token's logit once
  int64_t repeat_last_n = 64;   // how many tokens are recent; -1 is the whole history
  uint64_t seed = 0;
};

// Holds scratch memory but no state: a token depends on the options and the arguments alone, so a restored, forked or
// rolled-back sequence continues as the original would.
class Sampler {
 public:
  // An option out of range is an Error.
  explicit Sampler(const SamplingOptions& options);

  // `history` is every token before the one to draw, prompt included; its length and the seed give the random number.
  // Ties go to the lower id. A logit of -inf is never drawn; NaN, +inf, or nothing left to draw is an Error.
  Token sample(std::span<const float> logits, std::span<const Token> history);

 private:
  SamplingOptions options_;
  std::vector<float> penalised_;
};

}  // namespace lockstep
