#include "sampling/sampler.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <set>

#include "support/errors.h"

namespace lockstep {
namespace {

using Logits = std::vector<float>;
using Tokens = std::vector<Token>;
using TokenSet = std::set<Token>;

constexpr float kInf = std::numeric_limits<float>::infinity();

Token sample_once(const SamplingOptions& options, const Logits& logits, const Tokens& history = {}) {
  return Sampler(options).sample(logits, history);
}

// Every token that 600 seeds draw.
TokenSet drawn_tokens(SamplingOptions options, const Logits& logits) {
  TokenSet tokens;
  for (options.seed = 0; options.seed < 600; ++options.seed) tokens.insert(sample_once(options, logits));
  return tokens;
}

// The filters one after another, on a full sort.
TokenSet allowed_tokens(const SamplingOptions& options, const Logits& logits) {
  Tokens order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](Token token) { return logits[token]; });
  if (options.top_k > 0 && options.top_k < std::ssize(order)) order.resize(options.top_k);
  const auto ratio = [&](Token token) { return std::exp(double{logits[token]} - logits[order[0]]); };
  double total = 0;
  for (const Token token : order) total += ratio(token);
  TokenSet allowed;
  double sum = 0;
  for (const Token token : order) {
    if (ratio(token) >= options.min_p) allowed.insert(token);
    sum += ratio(token);
    if (sum >= options.top_p * total) break;
  }
  return allowed;
}

TEST(Sampler, GreedyTakesTheLowestOfTheBest) {
  Logits logits(1000, -1);
  logits[77] = logits[78] = logits[999] = 2;
  EXPECT_EQ(sample_once({.temperature = 0}, logits), 77);
  EXPECT_EQ(drawn_tokens({.top_k = 1}, logits), TokenSet{77});
  EXPECT_EQ(drawn_tokens({.top_p = 0}, logits), TokenSet{77});
  EXPECT_EQ(drawn_tokens({.temperature = 1e-40f}, {1, 3, 2}), TokenSet{1});
}

TEST(Sampler, FiltersKeepWhatAFullSortKeeps) {
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    Logits logits(1 + random() % 300);
    for (float& logit : logits) logit = static_cast<float>(random() % 100) * 0.37f;
    // So hot that all survivors are equally likely, which also shows that the filters come before the temperature.
    const SamplingOptions options{.temperature = 1e6f,
                                  .top_k = round % 2 == 0 ? 0 : static_cast<int64_t>(1 + random() % 30),
                                  .top_p = round % 3 == 0 ? 1 : 0.713f,
                                  .min_p = round % 3 == 1 ? 0 : 0.2f};
    ASSERT_EQ(drawn_tokens(options, logits), allowed_tokens(options, logits)) << "round " << round;
  }
}

TEST(Sampler, DrawsFollowTheSoftmaxOverSeedsAndOverPositions) {
  const Logits logits = {0.5f, -1, 2, 0, 1.5f, -2};
  constexpr int kDraws = 20000;
  const Tokens history(kDraws);
  for (const bool over_seeds : {true, false}) {
    std::vector<int> counts(logits.size());
    for (int i = 0; i < kDraws; ++i) {
      Sampler sampler({.temperature = 1.5f, .top_p = 1, .min_p = 0, .seed = over_seeds ? i + 0u : 0u});
      ++counts[sampler.sample(logits, std::span(history).first(over_seeds ? 0 : i))];
    }
    double total = 0;
    for (const float logit : logits) total += std::exp(logit / 1.5);
    double chi_squared = 0;
    for (size_t token = 0; token < logits.size(); ++token) {
      const double expected = kDraws * std::exp(logits[token] / 1.5) / total;
      chi_squared += std::pow(counts[token] - expected, 2) / expected;
    }
    EXPECT_LT(chi_squared, 20.5);  // the 99.9th percentile at five degrees of freedom
  }
}

TEST(Sampler, EarlierDrawsLeaveNoTrace) {
  const Logits logits(40);
  const SamplingOptions options{.seed = 7};
  Sampler used(options);
  for (size_t length = 50; length > 0; --length) {
    EXPECT_EQ(used.sample(logits, Tokens(length, 1)), sample_once(options, logits, Tokens(length, 2)));
  }
}

TEST(Sampler, PenaltiesLowerRecentTokens) {
  EXPECT_EQ(sample_once({.temperature = 0, .repeat_penalty = 2}, {3, 2}, {0}), 1);
  EXPECT_EQ(sample_once({.temperature = 0, .repeat_penalty = 2}, {3, 1}, {0, 0}), 0);
  EXPECT_EQ(sample_once({.temperature = 0, .repeat_penalty = 2}, {-2, -3}, {0}), 1);
  EXPECT_EQ(sample_once({.temperature = 0, .frequency_penalty = 0.6f}, {3, 2}, {0}), 0);
  EXPECT_EQ(sample_once({.temperature = 0, .frequency_penalty = 0.6f}, {3, 2, 0}, {0, 2, 0}), 1);
  EXPECT_EQ(sample_once({.temperature = 0, .presence_penalty = 0.6f}, {3, 2}, {0, 0}), 0);
  for (const auto& [last_n, expected] : {std::pair{0, 0}, {1, 0}, {2, 1}, {-1, 1}}) {
    EXPECT_EQ(sample_once({.top_k = 1, .presence_penalty = 2, .repeat_last_n = last_n}, {3, 2, 0}, {0, 2}), expected);
  }
  EXPECT_EQ(sample_once({.repeat_penalty = 1e-38f}, {30, 40}, {0}), 0);
}

TEST(Sampler, MinusInfinityIsNeverDrawn) {
  Logits logits(100, -kInf);
  logits[40] = logits[98] = -1e30f;
  for (const int64_t top_k : {0, 40}) {
    EXPECT_EQ(drawn_tokens({.temperature = 1e30f, .top_k = top_k, .top_p = 1, .min_p = 0}, logits), (TokenSet{40, 98}));
  }
}

TEST(Sampler, BadLogitsAreRefused) {
  EXPECT_ERROR(sample_once({}, {}), "ruled out");
  EXPECT_ERROR(sample_once({}, {-kInf}), "ruled out");
  EXPECT_ERROR(sample_once({.repeat_penalty = 2}, {1}, {1}), "token 1");
  for (const float bad : {kInf, std::nanf("")}) {
    Logits logits(1000);
    logits[500] = bad;
    EXPECT_ERROR(sample_once({}, logits), "token 500");
    EXPECT_ERROR(sample_once({.temperature = 0}, logits), "token 500");
  }
}

TEST(Sampler, BadOptionsAreRefused) {
  const std::pair<SamplingOptions, const char*> cases[] = {{{.temperature = -1}, "temperature is -1"},
                                                           {{.temperature = kInf}, "temperature"},
                                                           {{.top_k = -2}, "top-k"},
                                                           {{.top_p = 1.5f}, "top-p"},
                                                           {{.min_p = std::nanf("")}, "min-p"},
                                                           {{.repeat_penalty = 0}, "repeat-penalty"},
                                                           {{.frequency_penalty = kInf}, "frequency-penalty"},
                                                           {{.presence_penalty = -kInf}, "presence-penalty"},
                                                           {{.repeat_last_n = -2}, "repeat-last-n"}};
  for (const auto& bad : cases) EXPECT_ERROR(Sampler{bad.first}, bad.second);
}

}  // namespace
}  // namespace lockstep
