#include <cmath>
#include <numeric>

#include "backend/arithmetic.h"
#include "backend/device_suite.h"

namespace lockstep::test {
namespace {

constexpr double kFloatError = 1e-12;

TEST(Exponential, IsWithinTwoUnitsInTheLastPlace) {
  for (int step = -87000; step <= 88000; ++step) {
    const float x = static_cast<float>(step) / 1000;
    ASSERT_NEAR(exponential(x) / std::exp(double{x}), 1, 2 * 0x1p-23) << x;
  }
  EXPECT_EQ(exponential(0), 1);
  EXPECT_EQ(exponential(-INFINITY), 0);
  EXPECT_TRUE(std::isnan(exponential(NAN)));
}

TEST_P(DeviceTest, CopiesAndAddsWithBroadcast) {
  const std::vector<float> a = floats(9 * 3 * 37);
  const std::vector<float> b = floats(3 * 37);
  const auto run = [&](Workbench& bench) {
    const View out = bench.empty(9, 3, 37);
    bench.device.copy(bench.put(a, 9, 3), out);
    View repeated = bench.put(b, 1, 3);
    repeated.tokens = 9;
    repeated.token_stride = 0;
    bench.device.add(repeated, out);
    return bench.get(out);
  };
  const std::vector<float> got = on_device(run);
  for (size_t i = 0; i < a.size(); ++i) ASSERT_EQ(got[i], a[i] + b[i % b.size()]);
}

TEST_P(DeviceTest, Normalises) {
  for (const int64_t width : {1, 22, 128, 7171}) {
    const std::vector<float> x = floats(5 * 2 * width, 3000);
    const std::vector<float> weight = floats(width);
    const std::vector<float> bias = floats(width);
    for (int parts = 0; parts < 3; ++parts) {
      const auto run = [&](Workbench& bench) {
        const View array = bench.put(x, 5, 2);
        bench.device.normalise(
            array,
            {1e-6f, parts > 0 ? bench.put_vector(weight) : nullptr, parts > 1 ? bench.put_vector(bias) : nullptr},
            array);
        return bench.get(array);
      };
      EXPECT_LT(normalised_error(on_device(run), on_reference(run)), kFloatError) << width << " " << parts;
    }
  }
}

TEST_P(DeviceTest, DoesNotNormaliseAnOverflowIntoZeros) {
  const auto run = [&](Workbench& bench) {
    const View array = bench.put(std::vector<float>(40, 1e30f), 1);
    bench.device.normalise(array, {1e-6f}, array);
    return bench.get(array);
  };
  EXPECT_FALSE(std::isfinite(on_device(run)[0]));
}

TEST_P(DeviceTest, Rotates) {
  const std::vector<float> x = floats(6 * 3 * 50);
  const std::vector<float> angles = floats(6 * 38);
  for (const Pairing pairing : {Pairing::Adjacent, Pairing::HalfSplit}) {
    for (const bool inverse : {false, true}) {
      const auto run = [&](Workbench& bench) {
        const View array = bench.put(x, 6, 3);
        bench.device.rotate(array.last_columns(38), {bench.put(angles, 6), pairing, inverse});
        return bench.get(array);
      };
      EXPECT_LT(normalised_error(on_device(run), on_reference(run)), kFloatError);
    }
  }
}

TEST_P(DeviceTest, GatesToTheReferencesBits) {
  const std::vector<float> gate = floats(7 * 301, 40);
  const std::vector<float> up = floats(7 * 301, 10);
  for (const float limit : {INFINITY, 7.0f}) {
    const auto run = [&](Workbench& bench) {
      const View array = bench.put(gate, 7);
      bench.device.swiglu(array, bench.put(up, 7), limit);
      return bench.get(array);
    };
    EXPECT_TRUE(same_bits(on_device(run), on_reference(run)));
  }
}

TEST_P(DeviceTest, Routes) {
  constexpr int64_t kTokens = 40;
  constexpr int64_t kExperts = 160;
  std::vector<float> logits = floats(kTokens * kExperts);
  std::fill_n(logits.begin(), kExperts, 0.5f);  // all tied
  const std::vector<float> bias = floats(kExperts, 0.1f);
  std::vector<int32_t> given(kTokens * 6);
  for (int32_t& expert : given) expert = static_cast<int32_t>(integer(0, kExperts - 1));

  for (int variant = 0; variant < 24; ++variant) {
    const auto run = [&](Workbench& bench) {
      const Routing routing{.gating = static_cast<Gating>(variant % 3),
                            .bias = variant / 3 % 2 != 0 ? bench.put_vector(bias) : nullptr,
                            .groups = variant / 6 == 1 ? 8 : 1,
                            .groups_used = variant / 6 == 1 ? 3 : 1,
                            .normalise = variant / 6 != 2,
                            .scale = 2.5f,
                            .preselected = variant / 6 == 3};
      const IndexView chosen = bench.put_indices(given, kTokens);
      const View weights = bench.empty(kTokens, 1, 6);
      bench.device.route(bench.put(logits, kTokens), routing, chosen, weights);
      return std::pair(bench.get(chosen), bench.get(weights));
    };
    const auto [chosen, weights] = on_device(run);
    const auto [expected_chosen, expected_weights] = on_reference(run);
    EXPECT_EQ(chosen, expected_chosen) << variant;
    EXPECT_LT(normalised_error(weights, expected_weights), kFloatError) << variant;
    if (variant == 0) {
      EXPECT_EQ(std::vector(chosen.begin(), chosen.begin() + 6), (std::vector<int32_t>{0, 1, 2, 3, 4, 5}));
    }
  }
}

TEST_P(DeviceTest, RoutesNaNToExpertsThatExist) {
  // The first and the last in rank, and groups that leave no expert to spare.
  for (const uint32_t nan : {0x7FFFFFFFu, 0xFFFFFFFFu}) {
    for (const int64_t groups : {1, 4, 16}) {
      const int64_t used = groups == 1 ? 16 : 4;
      const auto run = [&](Workbench& bench) {
        const IndexView chosen = bench.empty(1, 1, used).bits_as<int32_t>();
        const Routing routing{.gating = Gating::Sigmoid,
                              .bias = bench.put_vector(std::vector<float>(16, float_from_bits(nan))),
                              .groups = groups,
                              .groups_used = std::min<int64_t>(groups, 4)};
        bench.device.route(bench.put(std::vector<float>(16), 1), routing, chosen, bench.empty(1, 1, used));
        return bench.get(chosen);
      };
      for (const int32_t expert : on_device(run)) EXPECT_TRUE(expert >= 0 && expert < 16) << expert;
    }
  }
}

TEST_P(DeviceTest, StoresTheReferencesBytes) {
  const std::vector<float> rows = floats(kPageRows * 77, 5);
  for (const TensorType type : {TensorType::F32, TensorType::F16, TensorType::Q8_0, TensorType::Q4_0}) {
    const auto run = [&](Workbench& bench) {
      std::vector<uint8_t> page(kPageRows * cached_row_bytes(type, 77));
      bench.device.download(bench.put_rows(type, 77, rows)[0], page.data(), std::ssize(page));
      return page;
    };
    EXPECT_TRUE(on_device(run) == on_reference(run)) << type_info(type).name;
  }
}

TEST_P(DeviceTest, Pools) {
  constexpr int64_t kWidth = 70;
  for (const int64_t ratio : {2, 4, 128}) {
    const bool overlapped = ratio == 4;
    const int64_t row_width = (overlapped ? 4 : 2) * kWidth;
    const std::vector<float> rows = floats(3 * ratio * row_width, 3);
    const std::vector<float> bias = floats(ratio * row_width / 2);
    const auto run = [&](Workbench& bench) {
      std::byte* const* pages = bench.put_rows(TensorType::F32, row_width, rows);
      const int64_t before = overlapped ? ratio : 0;
      const CachedRows pending =
          bench.cached(TensorType::F32, row_width, {{pages, 0, ratio}, {pages, 2 * ratio - before, ratio + before}});
      const View out = bench.empty(2, 1, kWidth);
      bench.device.pool({pending, ratio, overlapped, ratio > 2 ? bench.put_vector(bias) : nullptr}, out);
      return bench.get(out);
    };
    EXPECT_LT(normalised_error(on_device(run), on_reference(run)), kFloatError) << ratio;
  }
}

TEST_P(DeviceTest, MixesResidualStreams) {
  constexpr int64_t kTokens = 5;
  constexpr int64_t kWidth = 301;
  const std::vector<float> streams = floats(kTokens * 4 * kWidth);
  const std::vector<float> memory = floats(kTokens * 5 * kWidth);
  const std::vector<float> logits = floats(kTokens * 24);
  const std::vector<float> constants = floats(4 * kWidth);
  const auto run = [&](Workbench& bench) {
    Device& device = bench.device;
    const float* numbers = bench.put_vector(constants);
    const StreamMixing mixing{4, numbers, numbers + 3, 20, 1e-6f};
    const View x = bench.put(streams, kTokens, 4);
    const View coefficients = bench.put(logits, kTokens);
    const View y = bench.empty(kTokens, 1, kWidth);
    device.add_engram(bench.put(memory, kTokens, 5), numbers, 1e-20f, x);
    device.stream_coefficients(coefficients, mixing);
    device.read_streams(x, coefficients, y);
    device.write_streams(y, coefficients, x);
    device.stream_coefficients(coefficients.columns(0, 4), mixing);
    device.read_streams(x, coefficients, y);
    return bench.get(y);
  };
  EXPECT_LT(normalised_error(on_device(run), on_reference(run)), 10 * kFloatError);
}

}  // namespace
}  // namespace lockstep::test
