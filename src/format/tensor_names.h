#pragma once

// How a GGUF tensor's name tells its layer and kind.

#include <charconv>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace lockstep {

inline constexpr std::string_view kBlockWord = "blk.";

// "blk.7."
inline std::string block_prefix(int64_t layer) { return std::string(kBlockWord) + std::to_string(layer) + "."; }

// 7 for "blk.7.attn_q.weight", and -1 outside the layers.
inline int64_t layer_of(std::string_view name) {
  int64_t layer = -1;
  if (name.starts_with(kBlockWord))
    std::from_chars(name.data() + kBlockWord.size(), std::to_address(name.end()), layer);
  return layer;
}

inline bool is_routed_experts(std::string_view name) { return name.ends_with("_exps.weight"); }

}  // namespace lockstep
