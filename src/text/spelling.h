#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// How a vocabulary writes the bytes of its normal tokens.
enum class Spelling {
  ByteLevel,      // a printable character for each byte
  SentencePiece,  // UTF-8, with U+2581 for a space
};

// Appends the bytes that `text` stands for. False, with `bytes` as it was, if `text` is not in the alphabet.
bool append_unspelled(Spelling spelling, std::string_view text, std::string& bytes);

}  // namespace lockstep
