#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/device_suite.h"
#include "backend/packed_layout.h"

namespace lockstep::test {
namespace {

auto product_of(const MatrixSource& source, std::span<const float> x) {
  return [source, x](Workbench& bench) {
    const int64_t tokens = std::ssize(x) / (source.groups * source.columns);
    const Matrix matrix = bench.device.load_matrix(source);
    const Product product{&matrix, bench.empty(tokens, source.groups, source.rows)};
    bench.device.multiply(bench.put(x, tokens, source.groups), {&product, 1});
    return bench.get(product.out);
  };
}

// Quantised products are defined to the bit. Float ones may have another order on a GPU.
void expect_product(TensorType type, std::span<const float> got, std::span<const float> expected) {
  if (is_float_type(type)) {
    EXPECT_LT(normalised_error(got, expected), 1e-11);
  } else {
    EXPECT_TRUE(same_bits(got, expected)) << "the error is " << normalised_error(got, expected);
  }
}

TEST_P(DeviceTest, MultipliesEveryTypeAtAwkwardSizes) {
  for (const TensorType type : matrix_types()) {
    const int64_t block = type_info(type).block_values;
    for (const int64_t tokens : {1, 2, 3, 4, 5, 6, 7, 9, 13, 23, 67, 131}) {
      const int64_t columns = block * integer(1, (tokens < 20 ? 2600 : 1400) / block);
      const RandomMatrix weights(random, type, columns, integer(1, tokens < 20 ? 70 : 35), integer(1, 2));
      SCOPED_TRACE(testing::Message() << type_info(type).name << ", " << tokens << " tokens, " << columns
                                      << " columns");
      const std::vector<float> x = floats(tokens * weights.source().groups * columns);
      expect_product(type, on_device(product_of(weights.source(), x)), on_reference(product_of(weights.source(), x)));
    }
  }
}

TEST_P(DeviceTest, GivesATokensProductTheSameBitsInAnyBatch) {
  constexpr int64_t kColumns = 1280;
  constexpr int64_t kRows = 50;
  for (const TensorType type : matrix_types()) {
    const RandomMatrix weights(random, type, kColumns, kRows);
    const std::vector<float> x = floats(150 * kColumns);
    const std::vector<float> all = on_device(product_of(weights.source(), x));
    for (const int64_t tokens : {1, 3, 8, 21}) {
      const int64_t first = integer(0, 150 - tokens);
      const auto part =
          on_device(product_of(weights.source(), std::span(x).subspan(first * kColumns, tokens * kColumns)), 1);
      EXPECT_TRUE(same_bits(part, std::span(all).subspan(first * kRows, tokens * kRows)))
          << type_info(type).name << " " << tokens;
    }
  }
}

// One thread takes the first matrix whole: two groups of four tiles, a rest with a partial tile, and two segments.
TEST_P(DeviceTest, MultipliesLongRunsOfTiles) {
  for (const TensorType type : matrix_types()) {
    const int64_t columns = 1280 + type_info(type).block_values % 256;
    const RandomMatrix weights(random, type, columns, 165, 3);
    const std::vector<float> x = floats(12 * 3 * columns);
    const std::vector<float> expected = on_reference(product_of(weights.source(), x));
    for (const int64_t tokens : {1, 2, 4, 5, 12}) {
      SCOPED_TRACE(testing::Message() << type_info(type).name << ", " << tokens << " tokens");
      const auto got = on_device(product_of(weights.source(), std::span(x).first(tokens * 3 * columns)), 1);
      expect_product(type, got, std::span(expected).first(got.size()));
    }
  }
}

// Equal activations all become ±127, and equal bytes give the extreme codes and group scales, so every integer sum is
// as large as it can be. Thirty-two of the activations also add up to more than F16 holds.
TEST_P(DeviceTest, HasNoSumThatOverflows) {
  constexpr int64_t kColumns = 512;
  for (const TensorType type : matrix_types()) {
    if (is_float_type(type)) continue;
    RandomMatrix weights(random, type, kColumns, 256);
    const int64_t block_bytes = type_info(type).block_bytes;
    std::vector<float> values(type_info(type).block_values);
    for (int64_t at = 0; at < std::ssize(weights.bytes()); at += block_bytes) {
      // Each row takes one byte value, wherever that leaves the block finite and of a sane size.
      const auto filler = static_cast<std::byte>(at / row_bytes(type, kColumns));
      for (std::byte& byte : weights.bytes().subspan(at, block_bytes)) {
        const std::byte before = std::exchange(byte, filler);
        if (&byte - &weights.bytes()[at] >= 4 && &weights.bytes()[at] + block_bytes - &byte > 4) continue;
        decode_row(type, &weights.bytes()[at], values);
        if (!std::ranges::all_of(values, [](float value) { return std::abs(value) < 1e6f; })) byte = before;
      }
    }
    for (const int64_t tokens : {2, 10, 13}) {
      std::vector<float> x(tokens * kColumns, 30000.0f);
      std::fill_n(x.begin(), kColumns, -30000.0f);
      // The last token has every pattern of signs that four columns can have.
      for (int64_t c = 0; c < kColumns; ++c) x[(tokens - 1) * kColumns + c] *= (c / 4 >> c % 4 & 1) == 0 ? 1 : -1;
      const std::vector<float> got = on_device(product_of(weights.source(), x));
      SCOPED_TRACE(type_info(type).name);
      expect_product(type, got, on_reference(product_of(weights.source(), x)));

      std::vector<float> row(kColumns);
      std::vector<float> exact;
      for (int64_t r = 0; r < 256; ++r) {
        decode_row(type, weights.source().row_range(0, r, 1).data(), row);
        exact.push_back(static_cast<float>(-30000.0 * std::accumulate(row.begin(), row.end(), 0.0)));
      }
      EXPECT_LT(normalised_error(std::span(got).first(256), exact), 1e-10);
    }
  }
}

// A kernel may treat some range of powers of two in its own way. Each tile has the next two exponents.
TEST_P(DeviceTest, MultipliesScalesOfEveryPowerOfTwoToTheSameBits) {
  constexpr int64_t kColumns = 288;
  constexpr int64_t kExponents = 200;
  RandomMatrix weights(random, TensorType::MXFP4, kColumns, 16 * kExponents);
  const int64_t tile_bytes = std::ssize(weights.bytes()) / kExponents;
  const int64_t block_bytes = type_info(TensorType::MXFP4).block_bytes;
  for (int64_t at = 0; at < std::ssize(weights.bytes()); at += block_bytes) {
    // The first row and the second token make the largest sums there are.
    if (at % tile_bytes < tile_bytes / 16) std::ranges::fill(weights.bytes().subspan(at, block_bytes), std::byte{0x77});
    weights.bytes()[at] = static_cast<std::byte>(at / tile_bytes + integer(0, 1));
  }
  for (const int64_t tokens : {3, 9}) {
    std::vector<float> x = floats(tokens * kColumns);
    for (int64_t c = 0; c < kColumns; ++c) x[c] *= 1e-31f;
    std::fill_n(x.begin() + kColumns, kColumns, 1.0f);
    EXPECT_TRUE(same_bits(on_device(product_of(weights.source(), x)), on_reference(product_of(weights.source(), x))));
  }
}

TEST_P(DeviceTest, MultipliesZerosAndTinyValuesAndPassesNaNOn) {
  constexpr int64_t kColumns = 256;
  constexpr int64_t kRows = 16;
  for (const TensorType type : matrix_types()) {
    const RandomMatrix weights(random, type, kColumns, kRows);
    for (const int64_t tokens : {5, 12}) {
      std::vector<float> x = floats(tokens * kColumns);
      std::fill_n(x.begin(), kColumns, 0.0f);
      for (int64_t c = kColumns; c < 2 * kColumns; ++c) x[c] *= 1e-31f;
      x[(tokens - 2) * kColumns + 77] = NAN;
      x[(tokens - 1) * kColumns + 5] = INFINITY;
      const std::vector<float> got = on_device(product_of(weights.source(), x));
      const std::vector<float> expected = on_reference(product_of(weights.source(), x));
      SCOPED_TRACE(type_info(type).name);
      const int64_t finite = (tokens - 2) * kRows;
      expect_product(type, std::span(got).first(finite), std::span(expected).first(finite));
      EXPECT_TRUE(std::none_of(got.begin() + finite, got.end(), [](float value) { return std::isfinite(value); }));
    }
  }
}

TEST_P(DeviceTest, MultipliesSeveralMatricesOfMixedTypesAtOnce) {
  const RandomMatrix a(random, TensorType::Q4_K, 512, 40);
  const RandomMatrix b(random, TensorType::Q8_0, 512, 7);
  const RandomMatrix c(random, TensorType::Q4_K, 512, 16);
  const std::vector<float> x = floats(70 * 512);
  const auto run = [&](Workbench& bench) {
    Device& device = bench.device;
    const Matrix matrices[] = {device.load_matrix(a.source()), device.load_matrix(b.source()),
                               device.load_matrix(c.source())};
    const View out = bench.empty(70, 1, 63);
    const Product products[] = {
        {&matrices[0], out.columns(0, 40)}, {&matrices[1], out.columns(40, 7)}, {&matrices[2], out.columns(47, 16)}};
    device.multiply(bench.put(x, 70), products);
    return bench.get(out);
  };
  EXPECT_TRUE(same_bits(on_device(run), on_reference(run)));
}

struct ExpertCase {
  std::array<TensorType, 3> types;
  int64_t width;
  int64_t hidden;
  int64_t experts;
  int64_t used;
  int64_t tokens;
  float limit;
};

class ExpertProblem {
 public:
  ExpertProblem(Random& random, const ExpertCase& c)
      : c_(c),
        gate_(random, c.types[0], c.width, c.hidden, c.experts),
        up_(random, c.types[1], c.width, c.hidden, c.experts),
        down_(random, c.types[2], c.hidden, c.width, c.experts),
        x_(random_floats(random, c.tokens * c.width)),
        weights_(random_floats(random, c.tokens * c.used)),
        chosen_(c.tokens * c.used) {
    // A table of experts by token id may repeat one, so these may too.
    for (int32_t& expert : chosen_) expert = static_cast<int32_t>(random_integer(random, 0, c.experts - 1));
    for (auto slots = chosen_.begin(); slots < chosen_.end(); slots += c.used) std::sort(slots, slots + c.used);
  }

  // Mixes the tokens from `first` on.
  auto from(int64_t first) const {
    return [this, first](Workbench& bench) {
      const auto experts = bench.device.load_experts({gate_.source(), up_.source(), down_.source(), c_.limit});
      const int64_t tokens = c_.tokens - first;
      const View out = bench.empty(tokens, 1, c_.width);
      experts->mix(bench.put(std::span(x_).subspan(first * c_.width), tokens),
                   bench.put_indices(std::span(chosen_).subspan(first * c_.used), tokens),
                   bench.put(std::span(weights_).subspan(first * c_.used), tokens), out);
      return bench.get(out);
    };
  }

 private:
  ExpertCase c_;
  RandomMatrix gate_;
  RandomMatrix up_;
  RandomMatrix down_;
  std::vector<float> x_;
  std::vector<float> weights_;
  std::vector<int32_t> chosen_;
};

TEST_P(DeviceTest, MixesExpertsToTheReferencesBits) {
  using enum TensorType;
  const ExpertCase cases[] = {
      {{Q2_K, Q2_K, Q2_K}, 1280, 256, 5, 2, 1, INFINITY}, {{Q4_K, Q6_K, Q5_0}, 256, 96, 7, 3, 19, INFINITY},
      {{MXFP4, MXFP4, MXFP4}, 96, 160, 4, 3, 500, 0.5f},  {{Q3_K, Q5_K, IQ4_NL}, 512, 32, 16, 6, 4, 1.0f},
      {{Q8_0, Q4_0, Q5_1}, 64, 1056, 3, 2, 9, INFINITY},  {{F16, BF16, F32}, 50, 21, 6, 2, 80, 2.0f},
  };
  for (const ExpertCase& c : cases) {
    const ExpertProblem problem(random, c);
    SCOPED_TRACE(type_info(c.types[0]).name);
    expect_product(c.types[0], on_device(problem.from(0)), on_reference(problem.from(0)));
  }
}

// 8,192 × 2,048 × 128 is 2^31.
TEST_P(DeviceTest, MixesAChunkOf8192TokensAtWidth2048With8Of128Experts) {
  using enum TensorType;
  const ExpertProblem problem(random, {{Q4_K, Q4_K, Q8_0}, 2048, 32, 128, 8, 8192, INFINITY});
  const std::vector<float> expected = on_reference(problem.from(8192 - 16));
  const std::vector<float> got = on_device(problem.from(0));
  EXPECT_TRUE(same_bits(std::span(got).last(expected.size()), expected));
  EXPECT_TRUE(std::ranges::all_of(got, [](float value) { return std::isfinite(value); }));
}

}  // namespace
}  // namespace lockstep::test
