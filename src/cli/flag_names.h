#pragma once

#include <algorithm>

#include "base/split.h"
#include "cli/command.h"

namespace lockstep {

inline std::vector<std::string> names_of(const Flag& flag) { return split_at(flag.names, ","); }

// Null for a positional's name.
inline const Flag* find_flag(const Command& command, const std::string& name) {
  for (const Flag& flag : command.flags.all()) {
    if (name.starts_with('-') && std::ranges::contains(names_of(flag), name)) return &flag;
  }
  return nullptr;
}

}  // namespace lockstep
