#pragma once

// One row's share of a packed block, as the kernels take it apart. It compiles for the host too, where tests hold it to
// the reference without a card.

#include "backend/arithmetic.h"
#include "backend/packed_layout.h"

#ifdef __CUDA_ARCH__
#define LOCKSTEP_UNROLL _Pragma("unroll")
#else
#define LOCKSTEP_UNROLL
#endif

namespace lockstep::gpu {

// Byte i of the result is the byte of (high, low) that nibble i of `selector` names. The nibbles must be below 8.
LOCKSTEP_HOST_DEVICE inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
#ifdef __CUDA_ARCH__
  uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
#else
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= ((uint64_t{high} << 32 | low) >> (selector >> 4 * i & 7) * 8 & 255) << 8 * i;
#endif
  return picked;
}

// sum + Σ weights[i] · activations[i] over four bytes. Activations are signed.
template <bool kSignedWeights>
LOCKSTEP_HOST_DEVICE int32_t add_quad_dot(int32_t sum, uint32_t weights, uint32_t activations) {
#ifdef __CUDA_ARCH__
  if constexpr (kSignedWeights) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(activations));
  } else {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(activations));
  }
#else
  for (int shift = 0; shift < 32; shift += 8) {
    const auto weight = static_cast<uint8_t>(weights >> shift);
    sum += (kSignedWeights ? static_cast<int8_t>(weight) : weight) * static_cast<int8_t>(activations >> shift);
  }
#endif
  return sum;
}

// word_at(w) gives word w of the row.
template <class Type, class WordAt>
struct RowBlock {
  const WordAt& word_at;

  // Quad `index` as unsigned codes, or as signed levels if the type has a codebook.
  LOCKSTEP_HOST_DEVICE uint32_t quad(int index) const {
    constexpr BlockFormat kFormat = Type::kFormat;
    constexpr PackedBlock kPacked = packed_block(kFormat);
    if constexpr (kFormat.codebook == Codebook::None) {
      return kPacked.codes.read(index, word_at);
    } else {
      static_assert(kFormat.code_bits == 4);
      const uint32_t word = word_at(index / 2);
      return pick_bytes(look_up(word), look_up(word >> 16), index % 2 == 0 ? 0x6420 : 0x7531);
    }
  }

  LOCKSTEP_HOST_DEVICE uint32_t signed_levels(int index) const {
    constexpr int kOffset = Type::kFormat.code_offset;
    // Raised by 128, a level needs no borrow from the next byte.
    return kOffset == 0 ? quad(index) : (quad(index) + (128 - kOffset) * 0x01010101u) ^ 0x80808080u;
  }

  LOCKSTEP_HOST_DEVICE int32_t group_scale(int group) const {
    constexpr int kOffset = Type::kFormat.group_scale_offset;
    return group_field(group) - kOffset;
  }

  LOCKSTEP_HOST_DEVICE int32_t group_minimum(int group) const {
    constexpr int kGroups = Type::kFormat.groups();
    return group_field(kGroups + group);
  }

  // What add_block multiplies by the activations' step. `sums` has the activations' sum for each group.
  LOCKSTEP_HOST_DEVICE float term(float scale, float minimum, const uint32_t* activations, const int32_t* sums) const {
    constexpr BlockFormat kFormat = Type::kFormat;
    constexpr int kQuads = kFormat.group_columns / 4;
    constexpr int kGroups = kFormat.groups();
    int32_t dot = 0;
    int32_t minimum_dot = 0;
    LOCKSTEP_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      int32_t group_dot = -kFormat.code_offset * sums[group];
      LOCKSTEP_UNROLL
      for (int q = group * kQuads; q < (group + 1) * kQuads; ++q) {
        group_dot = add_quad_dot < kFormat.codebook != Codebook::None > (group_dot, quad(q), activations[q]);
      }
      dot += group_scale(group) * group_dot;
      if constexpr (kFormat.has_minimum) minimum_dot += group_minimum(group) * sums[group];
    }
    return kFormat.has_minimum ? add_block(0, 1, scale, dot, minimum, minimum_dot) : add_block(0, 1, scale, dot);
  }

 private:
  LOCKSTEP_HOST_DEVICE int32_t group_field(int index) const {
    constexpr PackedBlock kPacked = packed_block(Type::kFormat);
    if constexpr (kPacked.group_fields.count == 0) {
      return 1;
    } else {
      return (kPacked.group_fields.read(index / 2, word_at) >> (index % 2 * 16)) & 0xFFFF;
    }
  }

  template <int kFirst>
  static constexpr uint32_t kLevels = [] {
    uint32_t levels = 0;
    for (int i = 0; i < 4; ++i) levels |= (Type::kFormat.level(kFirst + i) & 255u) << 8 * i;
    return levels;
  }();

  // The levels of the four lowest nibbles.
  LOCKSTEP_HOST_DEVICE static uint32_t look_up(uint32_t nibbles) {
    const uint32_t within = nibbles & 0x7777;
    return pick_bytes(pick_bytes(kLevels<0>, kLevels<4>, within), pick_bytes(kLevels<8>, kLevels<12>, within),
                      0x3210 | (nibbles & 0x8888) >> 1);
  }
};

template <class Type, class WordAt>
LOCKSTEP_HOST_DEVICE RowBlock<Type, WordAt> row_block(const WordAt& word_at) {
  return {word_at};
}

}  // namespace lockstep::gpu
