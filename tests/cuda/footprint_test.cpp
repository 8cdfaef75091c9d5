// The planner's figures for scratch, against what the operations take.

#include "card_test.h"

namespace lockstep::test {
namespace {

class FootprintOnCard : public CardTestWith<int64_t> {
 protected:
  // The reference device only lends the predictions a scratch.
  Scratch& predicted() { return reference->scratch(); }

  void expect_a_close_bound() {
    EXPECT_LE(card->scratch().peak(), predicted().peak());
    EXPECT_LE(predicted().peak(), 2 * card->scratch().peak() + (1 << 20));
  }

  const int64_t tokens = GetParam();
  const Footprint& footprint = cuda_footprint();
};

TEST_P(FootprintOnCard, OfAProduct) {
  Arrays arrays(*card);
  const Matrix matrix = card->load_matrix(RandomMatrix(random, TensorType::Q6_K, 2048, 200).source());
  const View x = arrays.random(tokens, 1, 2048, 1);
  const Product product{&matrix, arrays.poisoned(tokens, 1, 200)};
  card->multiply(x, {&product, 1});
  footprint.multiply(predicted(), x, {&product, 1});
  expect_a_close_bound();
}

TEST_P(FootprintOnCard, OfExperts) {
  Arrays arrays(*card);
  const RandomMatrix up(random, TensorType::Q2_K, 4096, 256, 8), down(random, TensorType::Q4_0, 256, 4096, 8);
  const ExpertSources sources{up.source(), up.source(), down.source(), INFINITY};
  const auto experts = card->load_experts(sources);
  experts->mix(arrays.random(tokens, 1, 4096, 1), arrays.put(random_choices(tokens, 8, 6, 2), 1, 6),
               arrays.random(tokens, 1, 6, 3), arrays.poisoned(tokens, 1, 4096));
  footprint.mix(predicted(), ExpertLayout(sources), tokens, 6);
  expect_a_close_bound();
}

TEST_P(FootprintOnCard, OfAttention) {
  Arrays arrays(*card);
  const auto ranges = causal_ranges(arrays.cache(arrays.random(9000, 1, 576, 1), TensorType::F16), 9000, tokens);
  const Attention attention{arrays.random(tokens, 16, 576, 2), 0.1f, {TensorType::F16, 576, ranges}};
  const View out = arrays.poisoned(tokens, 16, 512);
  card->attend(attention, out);
  footprint.attend(predicted(), attention, out);
  expect_a_close_bound();
}

TEST_P(FootprintOnCard, OfTheIndexer) {
  Arrays arrays(*card);
  const auto ranges = causal_ranges(arrays.cache(arrays.random(50000, 1, 64, 1), TensorType::F16), 50000, tokens);
  const Indexing indexing{
      arrays.random(tokens, 4, 64, 2), arrays.random(tokens, 1, 4, 3), {TensorType::F16, 64, ranges}};
  const IndexView selection = arrays.poisoned(tokens, 1, 100).bits_as<int32_t>();
  card->select(indexing, selection);
  footprint.select(predicted(), indexing, selection);
  expect_a_close_bound();
}

INSTANTIATE_TEST_SUITE_P(, FootprintOnCard, testing::Values(1, 100, 3000));

}  // namespace
}  // namespace lockstep::test
