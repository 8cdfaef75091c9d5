#pragma once

// The block types that the matrix kernels multiply, each described once: which integers a block holds (BlockFormat)
// and where a GGUF file keeps them (the accessors). Decoding, packing and every back end's kernels derive from this.
//
// With g the group of column c, a value is
//
//     scale * group_scale[g] * level(code[c])  -  minimum * group_minimum[g]
//
// where level(code) is code - code_offset, or an entry of a codebook. A type without group fields has them all 1.

#include "base/numbers.h"
#include "format/tensor_type.h"

namespace lockstep {

enum class Codebook { None, Iq4, Fp4 };

struct BlockFormat {
  TensorType type;
  int bytes;
  int columns;  // also the number of activations that share a scale
  int code_bits;
  int code_offset = 0;
  Codebook codebook = Codebook::None;
  int group_columns = 32;
  int group_bits = 0;  // of each group scale and group minimum; 0 if there are none
  int group_scale_offset = 0;
  bool has_minimum = false;
  bool scale_is_exponent = false;  // one byte e that means 2^(e - 128), in place of a half

  LOCKSTEP_HOST_DEVICE constexpr int groups() const { return columns / group_columns; }

  LOCKSTEP_HOST_DEVICE constexpr int level(int code) const {
    constexpr int8_t kIq4[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    constexpr int8_t kFp4Doubled[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    if (codebook == Codebook::None) return code - code_offset;
    return codebook == Codebook::Iq4 ? kIq4[code] : kFp4Doubled[code];
  }
};

LOCKSTEP_HOST_DEVICE inline float exponent_scale(uint32_t e) {
  return float_from_bits(e < 2 ? 0x00200000u << e : (e - 1) << 23);
}

namespace blocks {

// Each type below has kFormat and these accessors, for a block `b` in the file:
//
//     scale_bits(b), minimum_bits(b)           halves, or the exponent byte
//     quad(b, q)                               the codes of columns 4q to 4q + 3, one in each byte
//     group_scale(b, g), group_minimum(b, g)   as stored, before group_scale_offset is taken off

using Bytes = const uint8_t*;

inline uint16_t half_at(Bytes b, int offset) { return load_unaligned<uint16_t>(b + offset); }

// The same bit field of four neighbouring bytes.
inline uint32_t fields_at(Bytes b, int offset, int shift, int bits) {
  return (load_unaligned<uint32_t>(b + offset) >> shift) & (0x01010101u * ((1u << bits) - 1));
}

// Short blocks keep columns 0 to 15 in the low nibbles, and fifth bits in column order.
inline uint32_t nibbles(Bytes b, int offset, int q) { return fields_at(b, offset + q % 4 * 4, q / 4 * 4, 4); }
inline uint32_t fifth_bits(Bytes b, int offset, int q) {
  const uint32_t four = (load_unaligned<uint32_t>(b + offset) >> (4 * q)) & 15;
  return ((four * 0x00204081u) & 0x01010101u) << 4;
}

// K blocks keep columns that are 32 apart in one byte.
inline uint32_t k_fields(Bytes b, int offset, int bits, int q) {
  const int per_byte = 8 / bits;
  return fields_at(b, offset + q / (8 * per_byte) * 32 + q % 8 * 4, q / 8 % per_byte * bits, bits);
}

struct ScaleFirst {
  static uint16_t scale_bits(Bytes b) { return half_at(b, 0); }
};

struct Q4_0 : ScaleFirst {
  static constexpr BlockFormat kFormat{
      .type = TensorType::Q4_0, .bytes = 18, .columns = 32, .code_bits = 4, .code_offset = 8};
  static uint32_t quad(Bytes b, int q) { return nibbles(b, 2, q); }
};

struct Q5_0 : ScaleFirst {
  static constexpr BlockFormat kFormat{
      .type = TensorType::Q5_0, .bytes = 22, .columns = 32, .code_bits = 5, .code_offset = 16};
  static uint32_t quad(Bytes b, int q) { return nibbles(b, 6, q) | fifth_bits(b, 2, q); }
};

// These two add their minimum, so its sign is turned.
struct Q4_1 : ScaleFirst {
  static constexpr BlockFormat kFormat{
      .type = TensorType::Q4_1, .bytes = 20, .columns = 32, .code_bits = 4, .has_minimum = true};
  static uint16_t minimum_bits(Bytes b) { return half_at(b, 2) ^ 0x8000; }
  static uint32_t quad(Bytes b, int q) { return nibbles(b, 4, q); }
};

struct Q5_1 : Q4_1 {
  static constexpr BlockFormat kFormat{
      .type = TensorType::Q5_1, .bytes = 24, .columns = 32, .code_bits = 5, .has_minimum = true};
  static uint32_t quad(Bytes b, int q) { return nibbles(b, 8, q) | fifth_bits(b, 4, q); }
};

struct Q8_0 : ScaleFirst {
  static constexpr BlockFormat kFormat{
      .type = TensorType::Q8_0, .bytes = 34, .columns = 32, .code_bits = 8, .code_offset = 128};
  static uint32_t quad(Bytes b, int q) { return load_unaligned<uint32_t>(b + 2 + 4 * q) ^ 0x80808080u; }
};

struct IQ4_NL : Q4_0 {
  static constexpr BlockFormat kFormat{
      .type = TensorType::IQ4_NL, .bytes = 18, .columns = 32, .code_bits = 4, .codebook = Codebook::Iq4};
};

struct MXFP4 {
  static constexpr BlockFormat kFormat{.type = TensorType::MXFP4,
                                       .bytes = 17,
                                       .columns = 32,
                                       .code_bits = 4,
                                       .codebook = Codebook::Fp4,
                                       .scale_is_exponent = true};
  static uint16_t scale_bits(Bytes b) { return b[0]; }
  static uint32_t quad(Bytes b, int q) { return nibbles(b, 1, q); }
};

struct Q2_K {
  static constexpr BlockFormat kFormat{.type = TensorType::Q2_K,
                                       .bytes = 84,
                                       .columns = 256,
                                       .code_bits = 2,
                                       .group_columns = 16,
                                       .group_bits = 4,
                                       .has_minimum = true};
  static uint16_t scale_bits(Bytes b) { return half_at(b, 80); }
  static uint16_t minimum_bits(Bytes b) { return half_at(b, 82); }
  static uint32_t quad(Bytes b, int q) { return k_fields(b, 16, 2, q); }
  static uint32_t group_scale(Bytes b, int g) { return b[g] & 15; }
  static uint32_t group_minimum(Bytes b, int g) { return b[g] >> 4; }
};

struct Q3_K {
  static constexpr BlockFormat kFormat{.type = TensorType::Q3_K,
                                       .bytes = 110,
                                       .columns = 256,
                                       .code_bits = 3,
                                       .code_offset = 4,
                                       .group_columns = 16,
                                       .group_bits = 6,
                                       .group_scale_offset = 32};
  static uint16_t scale_bits(Bytes b) { return half_at(b, 108); }
  static uint32_t quad(Bytes b, int q) { return k_fields(b, 32, 2, q) | k_fields(b, 0, 1, q) << 2; }
  static uint32_t group_scale(Bytes b, int g) {
    return ((b[96 + g % 8] >> (g / 8 * 4)) & 15) | ((b[104 + g % 4] >> (g / 4 * 2)) & 3) << 4;
  }
};

struct Q4_K : ScaleFirst {
  static constexpr BlockFormat kFormat{
      .type = TensorType::Q4_K, .bytes = 144, .columns = 256, .code_bits = 4, .group_bits = 6, .has_minimum = true};
  static uint16_t minimum_bits(Bytes b) { return half_at(b, 2); }
  static uint32_t quad(Bytes b, int q) { return k_fields(b, 16, 4, q); }
  static uint32_t group_scale(Bytes b, int g) { return g < 4 ? b[4 + g] & 63 : (b[8 + g] & 15) | (b[g] >> 6) << 4; }
  static uint32_t group_minimum(Bytes b, int g) {
    return g < 4 ? b[8 + g] & 63 : (b[8 + g] >> 4) | (b[4 + g] >> 6) << 4;
  }
};

struct Q5_K : Q4_K {
  static constexpr BlockFormat kFormat{
      .type = TensorType::Q5_K, .bytes = 176, .columns = 256, .code_bits = 5, .group_bits = 6, .has_minimum = true};
  static uint32_t quad(Bytes b, int q) { return k_fields(b, 48, 4, q) | k_fields(b, 16, 1, q) << 4; }
};

struct Q6_K {
  static constexpr BlockFormat kFormat{.type = TensorType::Q6_K,
                                       .bytes = 210,
                                       .columns = 256,
                                       .code_bits = 6,
                                       .code_offset = 32,
                                       .group_columns = 16,
                                       .group_bits = 8,
                                       .group_scale_offset = 128};
  static uint16_t scale_bits(Bytes b) { return half_at(b, 208); }
  static uint32_t quad(Bytes b, int q) {
    return fields_at(b, q / 32 * 64 + q % 16 * 4, q / 16 % 2 * 4, 4) | k_fields(b, 128, 2, q) << 4;
  }
  static uint32_t group_scale(Bytes b, int g) { return b[192 + g] ^ 0x80u; }
};

}  // namespace blocks

// Calls visit(Type{}) with the description of `type`, and returns whether there is one.
template <class Visit>
bool visit_block_type(TensorType type, const Visit& visit) {
  const auto among = [&](auto... block) { return ((block.kFormat.type == type && (visit(block), true)) || ...); };
  using namespace blocks;
  return among(Q4_0{}, Q4_1{}, Q5_0{}, Q5_1{}, Q8_0{}, IQ4_NL{}, MXFP4{}, Q2_K{}, Q3_K{}, Q4_K{}, Q5_K{}, Q6_K{});
}

// One block with its fields taken apart: the form in which scalar code meets every type.
template <class Type>
struct PlainBlock {
  static constexpr BlockFormat kFormat = Type::kFormat;

  float scale;
  float minimum = 0;
  int group_scale[kFormat.groups()];
  int group_minimum[kFormat.groups()];
  int8_t level[kFormat.columns];

  explicit PlainBlock(const std::byte* block) {
    const auto* b = reinterpret_cast<blocks::Bytes>(block);
    scale = kFormat.scale_is_exponent ? exponent_scale(Type::scale_bits(b)) : half_to_float(Type::scale_bits(b));
    if constexpr (kFormat.has_minimum) minimum = half_to_float(Type::minimum_bits(b));
    for (int g = 0; g < kFormat.groups(); ++g) {
      group_scale[g] = group_minimum[g] = 1;
      if constexpr (kFormat.group_bits > 0) {
        group_scale[g] = static_cast<int>(Type::group_scale(b, g)) - kFormat.group_scale_offset;
        if constexpr (kFormat.has_minimum) group_minimum[g] = Type::group_minimum(b, g);
      }
    }
    for (int q = 0; q < kFormat.columns / 4; ++q) {
      const uint32_t codes = Type::quad(b, q);
      for (int i = 0; i < 4; ++i) level[4 * q + i] = kFormat.level((codes >> (8 * i)) & 255);
    }
  }

  // Both products are exact in a float, so the value is rounded once.
  float value(int column) const {
    const int g = column / kFormat.group_columns;
    return scale * static_cast<float>(group_scale[g] * level[column]) - minimum * static_cast<float>(group_minimum[g]);
  }
};

}  // namespace lockstep
