#include "text/spelling.h"

#include <array>
#include <cstdint>

namespace lockstep {
namespace {

constexpr int16_t kNotInAlphabet = -1;

// Printable Latin-1 bytes stand for themselves, and the other 68 take the code points from U+0100 in order.
constexpr auto kByteOfCodePoint = [] {
  std::array<int16_t, 256 + 68> bytes{};
  bytes.fill(kNotInAlphabet);
  size_t next_stand_in = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
    bytes[printable ? byte : next_stand_in++] = byte;
  }
  return bytes;
}();

bool append_byte_level(std::string_view text, std::string& bytes) {
  const size_t original_size = bytes.size();
  for (size_t i = 0; i < text.size(); ++i) {
    size_t code_point = static_cast<uint8_t>(text[i]);
    if (code_point >= 0x80) {
      ++i;
      const bool two_bytes = code_point >= 0xC2 && code_point < 0xE0 && i < text.size() && (text[i] & 0xC0) == 0x80;
      code_point = two_bytes ? ((code_point & 0x1F) << 6) | (text[i] & 0x3F) : kByteOfCodePoint.size();
    }
    if (code_point >= kByteOfCodePoint.size() || kByteOfCodePoint[code_point] == kNotInAlphabet) {
      bytes.resize(original_size);
      return false;
    }
    bytes += static_cast<char>(kByteOfCodePoint[code_point]);
  }
  return true;
}

void append_sentence_piece(std::string_view text, std::string& bytes) {
  constexpr std::string_view kSpaceMark = "\u2581";
  for (size_t mark = text.find(kSpaceMark); mark != std::string_view::npos; mark = text.find(kSpaceMark)) {
    bytes.append(text.substr(0, mark)).push_back(' ');
    text.remove_prefix(mark + kSpaceMark.size());
  }
  bytes += text;
}

}  // namespace

bool append_unspelled(Spelling spelling, std::string_view text, std::string& bytes) {
  if (spelling == Spelling::ByteLevel) return append_byte_level(text, bytes);
  append_sentence_piece(text, bytes);
  return true;
}

}  // namespace lockstep
