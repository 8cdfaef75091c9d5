#include "sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "sampling/candidates.h"

namespace lockstep {
namespace {

// SplitMix64's output function.
uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9u;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBu;
  return bits ^ (bits >> 31);
}

// The seed is scrambled on its own so that neighbouring seeds do not give one sequence, shifted.
uint64_t random_bits(uint64_t seed, uint64_t position) {
  return scramble(scramble(seed) + (position + 1) * 0x9E3779B97F4A7C15u);
}

// The tokens to penalise.
std::span<const Token> recent_tokens(std::span<const Token> history, const SamplingOptions& options) {
  if (options.repeat_penalty == 1 && options.frequency_penalty == 0 && options.presence_penalty == 0) return {};
  if (options.repeat_last_n < 0) return history;
  return history.last(std::min<size_t>(history.size(), options.repeat_last_n));
}

void penalise(std::span<float> logits, std::span<const Token> recent, const SamplingOptions& options) {
  std::vector<Token> sorted(recent.begin(), recent.end());
  std::ranges::sort(sorted);
  for (auto run = sorted.begin(); run != sorted.end();) {
    const Token token = *run;
    if (token < 0 || token >= std::ssize(logits)) {
      fail("cannot sample: the history holds token {}, but there are {} logits", token, logits.size());
    }
    const auto run_end = std::upper_bound(run, sorted.end(), token);
    const auto occurrences = static_cast<double>(run_end - run);
    run = run_end;
    if (!std::isfinite(logits[token])) continue;
    // In double and clamped, so that no penalty, however extreme, makes a logit infinite.
    constexpr double kLargest = std::numeric_limits<float>::max();
    const double logit = logits[token];
    const double scaled = logit > 0 ? logit / options.repeat_penalty : logit * options.repeat_penalty;
    const double lowered = scaled - (occurrences * options.frequency_penalty + options.presence_penalty);
    logits[token] = static_cast<float>(std::clamp(lowered, -kLargest, kLargest));
  }
}

struct Shortlist {
  std::vector<Candidate> candidates;
  float top_logit;
};

// Top-p and min-p each keep a run of the likeliest tokens, so the cheap min-p can go first, as long as top-p takes its
// share of the mass from before that.
Shortlist shortlist(std::span<const float> logits, const SamplingOptions& options) {
  const bool uses_top_k = options.top_k > 0 && options.top_k < std::ssize(logits);
  const bool uses_top_p = options.top_p < 1;
  const std::vector<Candidate> top = likeliest(logits, uses_top_k ? options.top_k : 1);
  Shortlist list{.top_logit = std::ranges::max(top, {}, &Candidate::logit).logit};

  const float lowest_logit = std::max(list.top_logit + std::log(options.min_p), std::numeric_limits<float>::lowest());
  Mass total = 0;
  const auto consider = [&](Candidate candidate) {
    if (uses_top_p) total += mass_of(candidate.logit - list.top_logit);
    if (candidate.logit >= lowest_logit) list.candidates.push_back(candidate);
  };
  if (uses_top_k) {
    std::ranges::for_each(top, consider);
  } else {
    for (Token token = 0; token < std::ssize(logits); ++token) consider({token, logits[token]});
  }
  if (uses_top_p) {
    keep_nucleus(list.candidates, list.top_logit, static_cast<Mass>(static_cast<double>(total) * options.top_p));
  }
  return list;
}

Token draw(const Shortlist& list, float temperature, uint64_t random) {
  std::vector<Mass> running_totals;
  running_totals.reserve(list.candidates.size());
  Mass total = 0;
  for (const Candidate& candidate : list.candidates) {
    total += mass_of((candidate.logit - list.top_logit) / temperature);
    running_totals.push_back(total);
  }
  const auto point = static_cast<Mass>((static_cast<__uint128_t>(random) * total) >> 64);
  return list.candidates[std::ranges::upper_bound(running_totals, point) - running_totals.begin()].token;
}

}  // namespace

Sampler::Sampler(const SamplingOptions& options) : options_(options) {
  const auto require = [](bool holds, const char* name, auto value, const char* range) {
    if (!holds || !std::isfinite(value)) fail("{} is {}; it must be {}", name, value, range);
  };
  require(options.temperature >= 0, "temperature", options.temperature, "0 or more");
  require(options.top_k >= -1, "top-k", options.top_k, "a count, or 0 for no limit");
  require(options.top_p >= 0 && options.top_p <= 1, "top-p", options.top_p, "from 0 to 1");
  require(options.min_p >= 0 && options.min_p <= 1, "min-p", options.min_p, "from 0 to 1");
  require(options.repeat_penalty > 0, "repeat-penalty", options.repeat_penalty, "above 0, and 1 for none");
  require(true, "frequency-penalty", options.frequency_penalty, "finite");
  require(true, "presence-penalty", options.presence_penalty, "finite");
  require(options.repeat_last_n >= -1, "repeat-last-n", options.repeat_last_n, "a count, or -1 for all tokens");
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> history) {
  if (std::ssize(logits) > kMaxSampledTokens) {
    fail("cannot sample from {} tokens; the limit is {}", logits.size(), kMaxSampledTokens);
  }
  if (const std::span<const Token> recent = recent_tokens(history, options_); !recent.empty()) {
    penalised_.assign(logits.begin(), logits.end());
    penalise(penalised_, recent, options_);
    logits = penalised_;
  }
  if (options_.temperature == 0) return likeliest(logits, 1)[0].token;
  return draw(shortlist(logits, options_), options_.temperature, random_bits(options_.seed, history.size()));
}

}  // namespace lockstep
