#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace lockstep {

struct Utf8Unit {
  enum class Kind { Character, Unfinished, Invalid };
  Kind kind;
  size_t length;  // at least 1; if not a character, the bytes that one U+FFFD replaces
};

// What non-empty `bytes` begin with. Overlong forms, surrogates and values past U+10FFFF are invalid.
inline Utf8Unit first_utf8_unit(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {Utf8Unit::Kind::Character, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Unit::Kind::Invalid, 1};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {Utf8Unit::Kind::Unfinished, i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < lowest || byte > highest) return {Utf8Unit::Kind::Invalid, i};
    lowest = 0x80;
    highest = 0xBF;
  }
  return {Utf8Unit::Kind::Character, length};
}

// The length of the longest prefix that is valid UTF-8.
inline size_t valid_utf8_length(std::string_view bytes) {
  size_t length = 0;
  while (length < bytes.size()) {
    const Utf8Unit unit = first_utf8_unit(bytes.substr(length));
    if (unit.kind != Utf8Unit::Kind::Character) break;
    length += unit.length;
  }
  return length;
}

// Of valid UTF-8.
inline int64_t character_count(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace lockstep
