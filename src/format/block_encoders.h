#pragma once

// Each encoder takes 32 values and gives the bytes of llama.cpp's reference quantiser. A block with a NaN or an
// infinity gets a non-finite scale, so that the fault stays visible.

#include <cmath>

#include "base/numbers.h"

namespace lockstep {

// The first value of the largest magnitude, with its sign. By their bits, NaNs rank above all numbers.
LOCKSTEP_HOST_DEVICE inline float block_extreme(const float* values32) {
  uint32_t extreme = 0;
  for (int i = 0; i < 32; ++i) {
    const uint32_t bits = float_bits(values32[i]);
    if (bits << 1 > extreme << 1) extreme = bits;
  }
  return float_from_bits(extreme);
}

// `value` in units of a scale with the given reciprocal; 0 where the scale is zero, too small to invert or not finite.
LOCKSTEP_HOST_DEVICE inline float in_scale_units(float value, float reciprocal) {
  const float units = value * reciprocal;
  return fabsf(units) < 128.0f ? units : 0.0f;
}

// Writes 34 bytes.
LOCKSTEP_HOST_DEVICE inline void encode_q8_0_block(const float* values32, std::byte* out) {
  const float scale = fabsf(block_extreme(values32)) / 127.0f;
  const float reciprocal = 1.0f / scale;
  int8_t codes[32];
  for (int i = 0; i < 32; ++i) {
    // Rounds halves away from zero as roundf does, but without a call, so that the loop is vectorised.
    const float units = in_scale_units(values32[i], reciprocal);
    codes[i] = static_cast<int8_t>(static_cast<int>(units + copysignf(0x1.fffffep-2f, units)));
  }
  store_unaligned(out, float_to_half(scale));
  memcpy(out + 2, codes, sizeof(codes));
}

// Writes 18 bytes.
LOCKSTEP_HOST_DEVICE inline void encode_q4_0_block(const float* values32, std::byte* out) {
  const float scale = block_extreme(values32) / -8.0f;
  const float reciprocal = 1.0f / scale;
  int codes[32];
  for (int i = 0; i < 32; ++i) {
    const int code = static_cast<int>(in_scale_units(values32[i], reciprocal) + 8.5f);
    codes[i] = code < 15 ? code : 15;
  }
  store_unaligned(out, float_to_half(scale));
  for (int i = 0; i < 16; ++i) out[2 + i] = static_cast<std::byte>(codes[i] | codes[16 + i] << 4);
}

}  // namespace lockstep
