#pragma once

// The metadata that V4 and V4.1 have in common.

#include "model/feed_forward.h"
#include "model/rotary.h"

namespace lockstep {

// Each layer's compression ratio, which is 0 or one of `known`. Draft blocks are left out.
std::vector<int64_t> read_compress_ratios(const Loader& loader, std::array<int64_t, 2> known);

// The table of layers with a compression ratio. It has YaRN's frequencies, but not its magnitudes.
Rotary read_compressed_rotary(const Settings& settings, int64_t width);

ExpertShape read_deepseek4_experts(const Settings& settings, int layer);

}  // namespace lockstep
