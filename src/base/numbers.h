#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

// Marks a function that CUDA kernels call too, so that its arithmetic has one source.
#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#else
#define LOCKSTEP_HOST_DEVICE
#endif

namespace lockstep {

using Token = int32_t;

LOCKSTEP_HOST_DEVICE constexpr int64_t ceil_div(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
LOCKSTEP_HOST_DEVICE constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

template <class T>
LOCKSTEP_HOST_DEVICE inline T load_unaligned(const void* from) {
  T value;
  memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
LOCKSTEP_HOST_DEVICE inline void store_unaligned(void* to, T value) {
  memcpy(to, &value, sizeof(T));
}

LOCKSTEP_HOST_DEVICE inline uint32_t float_bits(float value) { return load_unaligned<uint32_t>(&value); }
LOCKSTEP_HOST_DEVICE inline float float_from_bits(uint32_t bits) { return load_unaligned<float>(&bits); }

LOCKSTEP_HOST_DEVICE inline float bfloat_to_float(uint16_t bits) { return float_from_bits(uint32_t{bits} << 16); }

LOCKSTEP_HOST_DEVICE inline float half_to_float(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000u} << 16;
  const uint32_t magnitude = bits & 0x7FFFu;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7C00u ? 0x70000000u : 0x38000000u);
  const uint32_t subnormal = float_bits(static_cast<float>(magnitude) * 0x1p-24f);
  return float_from_bits(sign | (magnitude < 0x400u ? subnormal : normal));
}

// Rounds to nearest even. Magnitudes from 65,520 up become infinite.
LOCKSTEP_HOST_DEVICE inline uint16_t float_to_half(float value) {
  const uint32_t sign = (float_bits(value) >> 16) & 0x8000u;
  const uint32_t magnitude = float_bits(value) & 0x7FFFFFFFu;
  // A float near one half has the spacing of subnormal halves, so the addition does their rounding.
  const uint32_t subnormal = float_bits(float_from_bits(magnitude) + 0.5f) - float_bits(0.5f);
  const uint32_t normal = (magnitude - 0x38000000u + 0xFFFu + ((magnitude >> 13) & 1u)) >> 13;
  const uint32_t beyond = magnitude > 0x7F800000u ? 0x7E00u : 0x7C00u;
  const uint32_t finite = magnitude < 0x38800000u ? subnormal : normal;
  return static_cast<uint16_t>(sign | (magnitude >= 0x47800000u ? beyond : finite));
}

}  // namespace lockstep
