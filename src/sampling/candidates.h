#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/numbers.h"

namespace lockstep {

struct Candidate {
  Token token;
  float logit;
};

// A likelihood in fixed point, so that a sum does not depend on the order in which a selection left its terms.
using Mass = uint64_t;
inline constexpr int64_t kMaxSampledTokens = int64_t{1} << 23;  // whose masses still fit one sum

// exp(log_ratio) for a token's log-likelihood relative to the likeliest, which is at most 0.
Mass mass_of(float log_ratio);

// Every list of candidates is in order of id. Among equal logits the lower id counts as likelier.

// The `count` likeliest tokens, without those at -inf. Linear in time. NaN, +inf or an empty result is an Error.
std::vector<Candidate> likeliest(std::span<const float> logits, int64_t count);

// Keeps the fewest likeliest candidates whose masses reach `wanted`, and at least one. Linear in time.
void keep_nucleus(std::vector<Candidate>& candidates, float top_logit, Mass wanted);

}  // namespace lockstep
