#include <gtest/gtest.h>

#include "backend/reference/reference_device.h"
#include "variant.h"

namespace lockstep::test {
namespace {

class FloatGolden : public testing::TestWithParam<const char*> {};

TEST_P(FloatGolden, MatchesWithTheDefaultCache) {
  const Golden golden(GetParam());
  EXPECT_LT(normalised_error(LoadedModel(golden.model).logits(golden.tokens), golden.logits), 1e-4);
}

TEST_P(FloatGolden, MatchesToFloatPrecisionWithAnF32Cache) {
  const Golden golden(GetParam());
  EXPECT_LT(normalised_error(LoadedModel(golden.model, kF32Cache).logits(golden.tokens), golden.logits), 1e-10);
}

TEST_P(FloatGolden, MatchesOnTheReferenceDevice) {
  const Golden golden(GetParam());
  const LoadedModel loaded(golden.model, kF32Cache, place_on(make_reference_device()));
  EXPECT_LT(normalised_error(loaded.logits(golden.tokens), golden.logits), 1e-10);
}

INSTANTIATE_TEST_SUITE_P(, FloatGolden,
                         testing::Values("llama", "qwen2", "qwen3", "qwen3moe", "deepseek2-lite", "deepseek2-v3",
                                         "deepseek2-legacy", "deepseek32"));

TEST(QuantisedGolden, IsAsCloseAsLlamaCpp) {
  constexpr double kLlamaCppError = 8.4e-4;  // with 8-bit activations, as here
  const Golden golden("deepseek2-q4km");
  EXPECT_LT(normalised_error(LoadedModel(golden.model).logits(golden.tokens), golden.logits), 1.5 * kLlamaCppError);
}

}  // namespace
}  // namespace lockstep::test
