#pragma once

#include <cstdint>

namespace lockstep {

// Neighbouring tokens of a pass.
struct SlotRange {
  int64_t first;
  int64_t count;

  // Their part of a view or of cached rows.
  template <class PerToken>
  PerToken of(const PerToken& all) const {
    return all.token_range(first, count);
  }
};

// The shortest range with every index below `end` for which wanted(index) holds.
template <class Wanted>
SlotRange covering_range(int64_t end, const Wanted& wanted) {
  int64_t first = 0;
  while (first < end && !wanted(first)) ++first;
  while (first < end && !wanted(end - 1)) --end;
  return {first, end - first};
}

}  // namespace lockstep
