#pragma once

// The block types that block_formats.h does not describe. Each function gives the value in column `c` of block `b`,
// rounded at most once. Throughout, s, t and e number the column's group of 32, 16 and 8 columns.

#include <bit>
#include <limits>

#include "format/block_formats.h"
#include "format/codebooks.h"

namespace lockstep::blocks {

inline int bit_field(uint32_t word, int shift, int bits) {
  return static_cast<int>((word >> shift) & ((1u << bits) - 1));
}
inline uint16_t u16_at(Bytes b, int offset) { return load_unaligned<uint16_t>(b + offset); }
inline uint32_t u32_at(Bytes b, int offset) { return load_unaligned<uint32_t>(b + offset); }
inline float scale_at(Bytes b, int offset) { return half_to_float(half_at(b, offset)); }

// Item `index` of an array of `bits`-bit fields, lowest bits first.
inline int packed_at(Bytes b, int offset, int bits, int index) {
  return bit_field(b[offset + index * bits / 8], index * bits % 8, bits);
}

inline float q8_1_value(Bytes b, int c) { return scale_at(b, 0) * static_cast<int8_t>(b[4 + c]); }
inline float q8_k_value(Bytes b, int c) { return load_unaligned<float>(b) * static_cast<int8_t>(b[4 + c]); }
inline float q1_0_value(Bytes b, int c) { return scale_at(b, 0) * (2 * packed_at(b, 2, 1, c) - 1); }
inline float q2_0_value(Bytes b, int c) { return scale_at(b, 0) * (packed_at(b, 2, 2, c) - 1); }

// A byte is a fraction of 256 whose digits in base 3 are the codes. The block has runs of 32, 16 and 4 such bytes.
inline float tq1_0_value(Bytes b, int c) {
  constexpr int kPowersOfThree[] = {1, 3, 9, 27, 81};
  const int byte = c < 160 ? c % 32 : c < 240 ? 32 + c % 16 : 48 + c % 4;
  const int digit = c < 160 ? c / 32 : c < 240 ? (c - 160) / 16 : (c - 240) / 4;
  const int code = b[byte] * kPowersOfThree[digit] % 256 * 3 / 256;
  return scale_at(b, 52) * (code - 1);
}

inline float tq2_0_value(Bytes b, int c) {
  return scale_at(b, 64) * (bit_field(k_fields(b, 0, 2, c / 4), c % 4 * 8, 2) - 1);
}

// Eight-bit and four-bit floats.

inline float e4m3_to_float(uint8_t code) {
  if ((code & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  // Placed in a half, the fields mean 2^-8 times as much, subnormals included.
  return half_to_float((code & 0x80) << 8 | (code & 0x7F) << 7) * 256.0f;
}

inline float mxfp8_value(Bytes b, int c) {
  if (b[0] == 255) return std::numeric_limits<float>::quiet_NaN();
  return exponent_scale(b[0] + 1) * e4m3_to_float(b[1 + c]);
}

// Without the tensor's companion scale. The levels are doubled, so the scale is halved.
inline float nvfp4_value(Bytes b, int c) {
  const int t = c / 16;
  const float scale = b[t] == 0x7F ? 0.0f : e4m3_to_float(b[t] & 0x7F) / 2;
  return scale * MXFP4::kFormat.level(bit_field(b[4 + 8 * t + c % 8], c / 8 % 2 * 4, 4));
}

// IQ2 and IQ3: an odd group scale, a magnitude from a grid, and a sign from a mask for 8 columns.

inline float grid_value(float scale, int group_scale, int magnitude, int signs, int c) {
  return scale * ((2 * group_scale + 1) * (bit_field(signs, c % 8, 1) != 0 ? -magnitude : magnitude));
}

// The eighth sign makes the number of negative columns even.
inline int complete_signs(unsigned seven) { return static_cast<int>(seven) | std::popcount(seven) % 2 << 7; }

// In the XXS types one word holds four times seven signs, then the group scale.
inline float xxs_value(float scale, uint32_t word, int magnitude, int c) {
  return grid_value(scale, bit_field(word, 28, 4), magnitude, complete_signs(bit_field(word, c / 8 % 4 * 7, 7)), c);
}

inline float iq2_xxs_value(Bytes b, int c) {
  const int s = c / 32;
  return xxs_value(scale_at(b, 0) / 8, u32_at(b, 6 + 8 * s), kIq2XxsGrid[b[2 + 8 * s + c / 8 % 4]][c % 8], c);
}

inline float iq3_xxs_value(Bytes b, int c) {
  return xxs_value(scale_at(b, 0) / 4, u32_at(b, 66 + c / 32 * 4), kIq3XxsGrid[b[2 + c / 4]][c % 4], c);
}

inline float iq2_xs_value(Bytes b, int c) {
  const int word = u16_at(b, 2 + c / 8 * 2);
  const int8_t magnitude = kIq2XsGrid[word % 512][c % 8];
  return grid_value(scale_at(b, 0) / 8, packed_at(b, 66, 4, c / 16), magnitude, complete_signs(word / 512), c);
}

inline float iq2_s_value(Bytes b, int c) {
  const int e = c / 8;
  const int entry = b[2 + e] | packed_at(b, 66, 2, e) << 8;
  return grid_value(scale_at(b, 0) / 8, packed_at(b, 74, 4, c / 16), kIq2SGrid[entry][c % 8], b[34 + e], c);
}

inline float iq3_s_value(Bytes b, int c) {
  const int entry = b[2 + c / 4] | packed_at(b, 66, 1, c / 4) << 8;
  return grid_value(scale_at(b, 0), packed_at(b, 106, 4, c / 32), kIq3SGrid[entry][c % 4], b[74 + c / 8], c);
}

inline float iq4_xs_value(Bytes b, int c) {
  const int s = c / 32;
  const int group_scale = (packed_at(b, 4, 4, s) | packed_at(b, 2, 2, s) << 4) - 32;
  const int code = bit_field(b[8 + 16 * s + c % 16], c / 16 % 2 * 4, 4);
  return scale_at(b, 0) * (group_scale * IQ4_NL::kFormat.level(code));
}

// IQ1: a grid of -1, 0 and 1, shifted up or down by an eighth.

inline float iq1_value(float scale, int group_scale, int entry, bool shift_down, int c) {
  return scale * (2 * group_scale + 1) * (kIq1Grid[entry][c % 8] + (shift_down ? -0.125f : 0.125f));
}

inline float iq1_s_value(Bytes b, int c) {
  const int e = c / 8;
  const int word = u16_at(b, 34 + c / 32 * 2);
  const int entry = b[2 + e] | bit_field(word, e % 4 * 3, 3) << 8;
  return iq1_value(scale_at(b, 0), bit_field(word, 12, 3), entry, word >= 0x8000, c);
}

inline float iq1_m_value(Bytes b, int c) {
  const int e = c / 8;
  const int t = c / 16;
  // The block's scale is spread over the top nibbles of the four words of group scales.
  const uint16_t scale = b[49] >> 4 | (b[51] >> 4) << 4 | (b[53] >> 4) << 8 | (b[55] >> 4) << 12;
  const int group_scale = bit_field(u16_at(b, 48 + t / 4 * 2), t % 4 * 3, 3);
  const int high = packed_at(b, 32, 4, e);
  return iq1_value(half_to_float(scale), group_scale, b[e] | high % 8 << 8, high >= 8, c);
}

}  // namespace lockstep::blocks
