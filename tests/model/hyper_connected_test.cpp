// V4 and V4.1, whose goldens bound every logit and hold the streams after each layer.

#include <gtest/gtest.h>

#include "backend/reference/reference_device.h"
#include "support/npy.h"
#include "variant.h"

namespace lockstep::test {
namespace {

struct Tolerances {
  const char* golden;
  double with_f32_cache;
  double with_f16_cache;

  friend std::ostream& operator<<(std::ostream& out, const Tolerances& tolerances) { return out << tolerances.golden; }
};

class HyperConnected : public testing::TestWithParam<Tolerances> {
 protected:
  static void expect_close(std::span<const float> got, std::span<const float> expected, double tolerance) {
    const double error = largest_error(got, expected);
    RecordProperty("largest_error", testing::PrintToString(error));
    EXPECT_LT(error, tolerance);
  }

  const Golden golden{GetParam().golden};
};

TEST_P(HyperConnected, MatchesWithTheDefaultCache) {
  expect_close(LoadedModel(golden.model).logits(golden.tokens), golden.logits, GetParam().with_f16_cache);
}

TEST_P(HyperConnected, MatchesWithAnF32Cache) {
  expect_close(LoadedModel(golden.model, kF32Cache).logits(golden.tokens), golden.logits, GetParam().with_f32_cache);
}

TEST_P(HyperConnected, MatchesOnTheReferenceDevice) {
  const LoadedModel loaded(golden.model, kF32Cache, place_on(make_reference_device()));
  expect_close(loaded.logits(golden.tokens), golden.logits, GetParam().with_f32_cache);
}

TEST_P(HyperConnected, HasTheExpectedStreamsAfterEachLayer) {
  const NpyArray expected = read_npy(golden.model.parent_path() / "layers.npy");  // [layers, last positions, S, width]
  const int64_t positions = expected.shape[1];
  const int64_t first = std::ssize(golden.tokens) - positions;
  const LoadedModel loaded(golden.model, kF32Cache);
  const Engine engine(loaded.model, {});
  Sequence sequence = engine.new_sequence();
  const Request request{&sequence, golden.tokens, positions};
  std::vector<float> got;
  engine.evaluate(
      {&request, 1}, [](int, int64_t, std::span<const float>) {},
      [&](int, int64_t position, int, std::span<const float> streams) {
        if (position >= first) got.append_range(streams);
      });
  expect_close(got, expected.values, GetParam().with_f32_cache);
}

INSTANTIATE_TEST_SUITE_P(, HyperConnected,
                         testing::Values(Tolerances{"deepseek4", 1e-3, 0.05}, Tolerances{"deepseek41", 2e-4, 0.05}));

}  // namespace
}  // namespace lockstep::test
