#include "base/numbers.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace lockstep::test {
namespace {

constexpr uint16_t kHalfSign = 0x8000;
constexpr uint16_t kHalfInfinity = 0x7C00;

// By the definition. The bits of infinity give 65,536, where the next half would lie.
float half_magnitude(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

TEST(Half, EveryHalfConvertsExactlyAndBack) {
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const float value = half_to_float(bits);
    const uint32_t magnitude = bits & 0x7FFF;
    ASSERT_EQ(std::signbit(value), bits >= kHalfSign) << bits;
    if (magnitude > kHalfInfinity) {
      ASSERT_TRUE(std::isnan(value)) << bits;
      ASSERT_TRUE(std::isnan(half_to_float(float_to_half(value)))) << bits;
      continue;
    }
    ASSERT_EQ(std::abs(value), magnitude == kHalfInfinity ? INFINITY : half_magnitude(bits)) << bits;
    ASSERT_EQ(float_to_half(value), bits);
  }
}

TEST(Half, EveryMidpointRoundsToEvenAndItsNeighboursToNearest) {
  for (int below = 0; below < kHalfInfinity; ++below) {
    const float middle = (half_magnitude(below) + half_magnitude(below + 1)) / 2;
    const int even = below + below % 2;
    ASSERT_EQ(float_to_half(std::nextafter(middle, 0.0f)), below);
    ASSERT_EQ(float_to_half(std::nextafter(middle, INFINITY)), below + 1);
    ASSERT_EQ(float_to_half(middle), even);
    ASSERT_EQ(float_to_half(-middle), kHalfSign | even);
  }
}

TEST(Half, FloatsFarOutOfRangeBecomeZeroOrInfinite) {
  EXPECT_EQ(float_to_half(std::numeric_limits<float>::max()), kHalfInfinity);
  EXPECT_EQ(float_to_half(-std::numeric_limits<float>::denorm_min()), kHalfSign);
}

TEST(Half, ANanWithOnlyLowBitsStaysANan) {
  EXPECT_TRUE(std::isnan(half_to_float(float_to_half(float_from_bits(0x7F800001)))));
}

}  // namespace
}  // namespace lockstep::test
