#include "card_test.h"

namespace lockstep::test {
namespace {

struct GoldenBounds {
  const char* name;
  decltype(&normalised_error) error = normalised_error;
  double with_f16_cache = 1e-4;
  double with_f32_cache = 1e-10;

  friend std::ostream& operator<<(std::ostream& out, const GoldenBounds& bounds) { return out << bounds.name; }
};

class GoldenOnCard : public CardTestWith<GoldenBounds> {
 protected:
  LoadedModel load(TensorType cache) const {
    return LoadedModel(golden.model, {cache, cache}, place_on(make_cuda_device(index)));
  }

  const Golden golden{GetParam().name};
};

TEST_P(GoldenOnCard, Matches) {
  const GoldenBounds& bounds = GetParam();
  EXPECT_LT(bounds.error(load(TensorType::F16).logits(golden.tokens), golden.logits), bounds.with_f16_cache);
  EXPECT_LT(bounds.error(load(TensorType::F32).logits(golden.tokens), golden.logits), bounds.with_f32_cache);
}

TEST_P(GoldenOnCard, GivesTheSameBitsInChunksOfAnySize) {
  for (const TensorType cache : {TensorType::F32, TensorType::F16, TensorType::Q8_0, TensorType::Q4_0}) {
    const LoadedModel loaded = load(cache);
    const std::vector<float> whole = loaded.logits(golden.tokens);
    for (const int64_t chunk : {1, 7, 65}) {
      EXPECT_TRUE(same_bits(loaded.logits(golden.tokens, chunk), whole)) << type_info(cache).name << ", " << chunk;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, GoldenOnCard,
                         testing::Values(GoldenBounds{"llama"}, GoldenBounds{"qwen2"}, GoldenBounds{"qwen3"},
                                         GoldenBounds{"qwen3moe"}, GoldenBounds{"deepseek2-lite"},
                                         GoldenBounds{"deepseek2-v3"}, GoldenBounds{"deepseek2-legacy"},
                                         GoldenBounds{"deepseek32"},
                                         GoldenBounds{"deepseek2-q4km", normalised_error, 3e-3, 3e-3},
                                         GoldenBounds{"deepseek4", largest_error, 0.05, 1e-3},
                                         GoldenBounds{"deepseek41", largest_error, 0.05, 2e-4}));

class LongChunks : public CardTestWith<const char*> {};

// Past these sizes, a grid's second dimension or a 32-bit offset would overflow.
TEST_P(LongChunks, GiveTheSameBits) {
  const Golden golden(GetParam());
  std::vector<Token> tokens(16384);
  for (Token& token : tokens) token = golden.tokens[random() % golden.tokens.size()];
  const LoadedModel loaded(golden.model, {}, place_on(std::move(card)));
  const std::vector<float> expected = loaded.logits(tokens, 500);
  for (const int64_t chunk : {8191, 8192, 16384})
    EXPECT_TRUE(same_bits(loaded.logits(tokens, chunk), expected)) << chunk;
}

INSTANTIATE_TEST_SUITE_P(, LongChunks,
                         testing::Values("qwen3moe", "deepseek2-q4km", "deepseek32", "deepseek4", "deepseek41"));

}  // namespace
}  // namespace lockstep::test
