// Attention and the indexer at real widths, and at the lengths where they work in slices.

#include "card_test.h"

namespace lockstep::test {
namespace {

struct AttentionCase {
  TensorType type;
  int64_t heads, key_width, value_width;
  int64_t rows, tokens;
  int64_t groups = 0;  // none if keys are values
  float magnitude = 1;

  // `step` tokens at a time. The row after the last is NaN.
  std::vector<float> run(Device& device, int64_t step) const {
    Arrays arrays(device);
    const auto cached = [&](int64_t width, uint32_t seed) {
      std::vector<float> values = uniform_floats(rows * width, seed, magnitude);
      values.resize(values.size() + width, NAN);
      return causal_ranges(arrays.cache(arrays.put(values, 1, width), type), rows, tokens);
    };
    const int64_t row_width = std::max<int64_t>(groups, 1) * key_width;
    const std::vector<RowRange> keys = cached(row_width, 1);
    const std::vector<RowRange> values = groups > 0 ? cached(groups * value_width, 2) : std::vector<RowRange>();
    const View queries = arrays.random(tokens, heads, key_width, 3, magnitude);
    const View out = arrays.poisoned(tokens, heads, value_width);
    for (int64_t first = 0; first < tokens; first += step) {
      device.attend({.queries = queries.token_range(first, step),
                     .scale = 8 / std::sqrt(static_cast<float>(key_width)) / magnitude / magnitude,
                     .history = CachedRows{type, row_width, keys}.token_range(first, step),
                     .values = CachedRows{type, groups * value_width, values}.token_range(first, step),
                     .sinks = arrays.random(1, 1, heads, 4).data},
                    out.token_range(first, step));
    }
    return arrays.get(out);
  }
};

class AttentionOnCard : public CardTestWith<TensorType> {
 protected:
  void check(const AttentionCase& test) {
    const std::vector<float> together = test.run(*card, test.tokens);
    EXPECT_LT(normalised_error(together, test.run(*reference, test.tokens)),
              test.type == TensorType::F32 ? 1e-10 : 1e-5);
    EXPECT_TRUE(same_bits(test.run(*card, 1), together));
  }
};

TEST_P(AttentionOnCard, OfLatents) { check({GetParam(), 40, 576, 512, 530, 30}); }
TEST_P(AttentionOnCard, OfGroupedHeads) { check({GetParam(), 6, 72, 40, 300, 50, 3}); }
TEST_P(AttentionOnCard, OfOddWidths) { check({GetParam(), 3, 37, 21, 300, 50}); }

INSTANTIATE_TEST_SUITE_P(, AttentionOnCard,
                         testing::Values(TensorType::F32, TensorType::F16, TensorType::Q8_0, TensorType::Q4_0),
                         type_test_name);

TEST_F(AttentionOnCard, OfValuesBeyondTheLargestHalf) { check({TensorType::Q8_0, 4, 64, 64, 100, 2, 0, 1e6f}); }

using LongLists = CardTest;

TEST_F(LongLists, AreFoldedInRoundsWhenScratchCannotHoldTheirTiles) {
  // A few heads take one round, and all of them two.
  const AttentionCase few{TensorType::F16, 16, 512, 512, 30000, 1};
  AttentionCase all = few;
  all.heads = 1024;
  const std::vector<float> expected = few.run(*card, 1);
  EXPECT_LT(normalised_error(expected, few.run(*reference, 1)), 1e-5);
  EXPECT_TRUE(same_bits(std::span<const float>(all.run(*card, 1)).first(expected.size()), expected));
}

// Small integers, so that every device computes the scores exactly, and many are equal.
std::vector<int32_t> select_among(Device& device, int64_t rows) {
  constexpr int64_t kTokens = 2, kHeads = 3, kWidth = 8, kKept = 2048, kBlocks = 600;
  Arrays arrays(device);
  const auto integers = [&](int64_t tokens, int64_t heads, int64_t width, uint32_t seed) {
    std::vector<float> values = uniform_floats(tokens * heads * width, seed, 4);
    for (float& value : values) value = std::round(value);
    return arrays.put(values, heads, width);
  };
  const auto ranges = causal_ranges(arrays.cache(integers(rows, 1, kWidth, 1), TensorType::F16), rows, kTokens);
  const IndexView both = arrays.put(std::vector<int32_t>(kTokens * 2 * kKept, -1), 1, 2 * kKept);
  Indexing indexing{integers(kTokens, kHeads, kWidth, 2),
                    integers(kTokens, 1, kHeads, 3),
                    {TensorType::F16, kWidth, ranges},
                    Indexing::Candidates::Pick,
                    8,
                    arrays.put(std::vector<int32_t>(kTokens * kBlocks), 1, kBlocks)};
  device.select(indexing, both.columns(0, kKept));
  indexing.candidates = Indexing::Candidates::Obey;
  indexing.queries = integers(kTokens, kHeads, kWidth, 4);
  device.select(indexing, both.last_columns(kKept));
  return arrays.get(both);
}

TEST_F(LongLists, AreRankedAsTheReferenceDoes) {
  for (const int64_t rows : {2049, 4801, 1000003})
    EXPECT_TRUE(select_among(*card, rows) == select_among(*reference, rows)) << rows;
}

}  // namespace
}  // namespace lockstep::test
