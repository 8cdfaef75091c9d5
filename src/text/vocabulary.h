#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/numbers.h"
#include "format/metadata.h"
#include "text/spelling.h"

namespace lockstep {

inline constexpr Token kNoToken = -1;

// GGUF's ids for the kinds of token.
enum class TokenType : uint8_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

// Every token's type and raw bytes, and the way back from bytes to normal tokens.
class Vocabulary {
 public:
  Vocabulary(const Metadata& metadata, Spelling spelling);

  int64_t size() const { return std::ssize(types_); }
  TokenType type(Token token) const { return types_[token]; }
  bool is_control(Token token) const { return type(token) == TokenType::Control || type(token) == TokenType::Unknown; }
  std::string_view piece(Token token) const {
    return {pieces_.data() + starts_[token], starts_[token + 1] - starts_[token]};
  }

  // The normal token with these bytes, or kNoToken. Merging finds its tokens here, so it cannot make a control token.
  Token find_normal(std::string_view bytes) const { return slots_[slot_of(bytes)]; }
  // An Error if there is none. Some real vocabularies leave out rare bytes, so a gap counts only when a text meets it.
  Token byte_token(char byte) const;

 private:
  void add(std::string_view text, TokenType type, Spelling spelling);
  size_t slot_of(std::string_view bytes) const;

  std::string pieces_;          // end to end
  std::vector<size_t> starts_;  // of each piece, and the end of the last
  std::vector<TokenType> types_;
  std::vector<Token> slots_;  // a hash table with linear probing, at most half full
  std::array<Token, 256> byte_tokens_;
};

}  // namespace lockstep
