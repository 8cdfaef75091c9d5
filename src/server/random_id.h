#pragma once

#include <sys/random.h>

#include <array>
#include <cstdint>
#include <string>

#include "base/error.h"

namespace lockstep::api {

// The prefix and 128 bits from the system, which nobody can guess.
inline std::string random_id(std::string prefix) {
  std::array<uint8_t, 32> digits{};
  if (getentropy(digits.data(), digits.size()) != 0) fail_with_errno("cannot get random numbers");
  for (const uint8_t digit : digits) prefix += "0123456789abcdef"[digit % 16];
  return prefix;
}

}  // namespace lockstep::api
