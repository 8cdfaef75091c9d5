#pragma once

// Bytes as text. Only ASCII counts, whatever the locale.

#include <algorithm>
#include <string>
#include <string_view>

namespace lockstep {

inline constexpr std::string_view kWhiteSpace = " \t\r\n";

inline bool is_white_space(char byte) { return kWhiteSpace.contains(byte); }

inline bool has_control_byte(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; });
}

// False for the empty text.
inline bool consists_of(std::string_view text, std::string_view alphabet) {
  return !text.empty() && text.find_first_not_of(alphabet) == std::string_view::npos;
}

inline std::string_view without_leading(std::string_view text, std::string_view bytes = kWhiteSpace) {
  return text.substr(std::min(text.find_first_not_of(bytes), text.size()));
}

inline std::string_view stripped(std::string_view text, std::string_view bytes = kWhiteSpace) {
  text = without_leading(text, bytes);
  return text.substr(0, text.find_last_not_of(bytes) + 1);
}

inline std::string upper_case(std::string_view text) {
  std::string upper(text);
  for (char& c : upper) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return upper;
}

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

}  // namespace lockstep
