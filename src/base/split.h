#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// Empty items count, so there is at least one.
inline std::vector<std::string> split_at(std::string_view text, std::string_view separators) {
  std::vector<std::string> items(1);
  for (const char c : text) separators.contains(c) ? void(items.emplace_back()) : items.back().push_back(c);
  return items;
}

}  // namespace lockstep
