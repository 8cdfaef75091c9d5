#pragma once

#include <algorithm>

#include "model/pass.h"

namespace lockstep {

// Arrays with a row for each head take up to 640 KiB a token, so a long chunk goes through them in slices.
constexpr int64_t kSliceTokens = 256;

// Calls work(slice) for each slice of `range`, and gives back the scratch that it took.
template <class Work>
void for_each_slice(Pass& pass, SlotRange range, const Work& work) {
  for (int64_t done = 0; done < range.count; done += kSliceTokens) {
    const Scratch::Scope scope(pass.device().scratch());
    work(SlotRange{range.first + done, std::min(kSliceTokens, range.count - done)});
  }
}

}  // namespace lockstep
