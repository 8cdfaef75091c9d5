#pragma once

// The arithmetic that makes a quantised expert give the same bits on every device. Only correctly rounded operations
// occur, every FMA is written out, and nothing branches, so that loops over these functions vectorise.
//
// A product with a quantised matrix:
//  1. Activations go to int8 in blocks of the weight type's length (activation_scale, quantise_activation).
//  2. Sums inside a block are exact integers, so their order is free.
//  3. Within a segment of kSegmentColumns, blocks enter a float sum from zero, in order (add_block).
//  4. Segments are added to a sum from zero, in order.
// With a float matrix the activations stay as they are, and step 3 is one FMA for each column.

#include <cmath>

#include "base/numbers.h"

namespace lockstep {

// Part of a stored state's arithmetic id. Raise it with any change, on any device, that moves a bit of any result, so
// that rows cached by an earlier version are no longer taken for this one's.
constexpr int64_t kArithmeticVersion = 1;

constexpr int64_t kSegmentColumns = 1024;

// Adding and subtracting this rounds a float below 2^22 to the nearest integer, ties to even.
constexpr float kRounder = 0x1.8p23f;

LOCKSTEP_HOST_DEVICE inline int32_t nearest_integer(float x) {
  return static_cast<int32_t>(float_bits(x + kRounder) - float_bits(kRounder));
}

// A block's largest magnitude is found among these, so that a NaN wins and reaches the result.
LOCKSTEP_HOST_DEVICE inline uint32_t magnitude_bits(float x) { return float_bits(x) & 0x7FFFFFFFu; }

struct ActivationScale {
  float step;
  float inverse;
};

// The floor keeps both numbers finite and normal for a block of zeros.
LOCKSTEP_HOST_DEVICE inline ActivationScale activation_scale(uint32_t largest_magnitude_bits) {
  const uint32_t floor = float_bits(0x1p-100f);
  const float largest = float_from_bits(largest_magnitude_bits > floor ? largest_magnitude_bits : floor);
  return {largest / 127, 127 / largest};
}

LOCKSTEP_HOST_DEVICE inline int32_t quantise_activation(float x, float inverse) { return nearest_integer(x * inverse); }

// `dot` is Σ group_scale · level · activation over the block, and `minimum_dot` is Σ group_minimum · activation.
LOCKSTEP_HOST_DEVICE inline float add_block(float sum, float step, float scale, int32_t dot) {
  return fmaf(scale * static_cast<float>(dot), step, sum);
}
LOCKSTEP_HOST_DEVICE inline float add_block(float sum, float step, float scale, int32_t dot, float minimum,
                                            int32_t minimum_dot) {
  return fmaf(fmaf(-minimum, static_cast<float>(minimum_dot), scale * static_cast<float>(dot)), step, sum);
}

// e^x to within 2 units in the last place for x in [-87, 88]. Below, it is 0; above, e^88.
LOCKSTEP_HOST_DEVICE inline float exponential(float x) {
  const float capped = x > 88.0f ? 88.0f : x;
  const float shifted = fmaf(capped, 0x1.715476p0f, kRounder);  // its low bits are n = round(x / ln 2)
  const float n = shifted - kRounder;
  const float r = fmaf(n, -0x1.7f7d1cp-20f, fmaf(n, -0x1.62e4p-1f, capped));  // ln 2 in two parts
  float series = fmaf(r, 1.0f / 5040, 1.0f / 720);
  series = fmaf(r, series, 1.0f / 120);
  series = fmaf(r, series, 1.0f / 24);
  series = fmaf(r, series, 1.0f / 6);
  series = fmaf(r, series, 0.5f);
  series = fmaf(r, series, 1.0f);
  series = fmaf(r, series, 1.0f);
  const float power = series * float_from_bits((float_bits(shifted) + 127) << 23);
  return x < -87.0f ? 0.0f : power;
}

LOCKSTEP_HOST_DEVICE inline float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

LOCKSTEP_HOST_DEVICE inline float swiglu_value(float gate, float up, float limit) {
  const float capped = gate > limit ? limit : gate;
  const float raised = up < -limit ? -limit : up;
  return capped / (1 + exponential(-capped)) * (raised > limit ? limit : raised);
}

// Orders (score, index) pairs for every top-k: the higher score first, then the lower index. NaN has a place too, so a
// choice is always in range.
LOCKSTEP_HOST_DEVICE inline uint64_t rank_key(float score, int64_t index) {
  const uint32_t bits = float_bits(score + 0.0f);  // -0 becomes +0
  const uint32_t ordered = (bits & 0x80000000u) != 0 ? ~bits : bits | 0x80000000u;
  return uint64_t{ordered} << 32 | static_cast<uint32_t>(~index);
}
LOCKSTEP_HOST_DEVICE inline int32_t ranked_index(uint64_t key) { return static_cast<int32_t>(~key); }

}  // namespace lockstep
