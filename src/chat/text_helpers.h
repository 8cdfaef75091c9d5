#pragma once

#include <algorithm>
#include <string_view>

namespace lockstep {

inline constexpr std::string_view kWhiteSpace = " \t\r\n";

inline bool is_white_space(char byte) { return kWhiteSpace.find(byte) != std::string_view::npos; }

inline std::string_view without_leading(std::string_view text, std::string_view bytes = kWhiteSpace) {
  return text.substr(std::min(text.find_first_not_of(bytes), text.size()));
}

inline std::string_view stripped(std::string_view text, std::string_view bytes = kWhiteSpace) {
  text = without_leading(text, bytes);
  return text.substr(0, text.find_last_not_of(bytes) + 1);
}

inline bool has_text(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

}  // namespace lockstep
