#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace lockstep::hub {

inline std::string upper_case(std::string_view text) {
  std::string upper(text);
  for (char& c : upper) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return upper;
}

inline std::string trimmed(std::string text) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text.erase(0, text.find_first_not_of(" \t\r\n"));
}

inline bool consists_of(std::string_view text, std::string_view alphabet) {
  return !text.empty() && text.find_first_not_of(alphabet) == std::string_view::npos;
}

inline bool is_hash(std::string_view text, size_t digits) {
  return text.size() == digits && consists_of(text, "0123456789abcdef");
}

inline bool is_control(unsigned char c) { return c < ' ' || c == 0x7F; }

}  // namespace lockstep::hub
