#pragma once

#include <span>

#include "base/numbers.h"

namespace lockstep {

inline bool all_finite(std::span<const float> values) {
  uint32_t overflowed = 0;  // only an exponent of all ones carries into the top bit
  for (const float value : values) overflowed |= (float_bits(value) & 0x7F800000u) + 0x00800000u;
  return overflowed >> 31 == 0;
}

}  // namespace lockstep
