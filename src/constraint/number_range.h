#pragma once

#include <limits>

namespace lockstep {

// Both ends are included. A long double holds every int64_t and every double.
struct NumberRange {
  long double lowest = -std::numeric_limits<long double>::infinity();
  long double highest = std::numeric_limits<long double>::infinity();

  bool operator==(const NumberRange&) const = default;
};

}  // namespace lockstep
