#include "text/vocabulary.h"

#include <bit>
#include <charconv>
#include <functional>

#include "base/error.h"

namespace lockstep {
namespace {

// The search for added tokens may read this far from every byte of a text. Real tokens have at most a few hundred.
constexpr size_t kMaxTokenTextBytes = 4096;

uint8_t parse_byte_token(std::string_view text, Token token) {
  uint8_t byte = 0;
  const bool well_formed = text.size() == 6 && text.starts_with("<0x") && text.ends_with('>') &&
                           std::from_chars(&text[3], &text[5], byte, 16).ptr == &text[5];
  if (!well_formed) fail("tokenizer.ggml.tokens: byte token {} is {:?}, not of the form <0x0A>", token, text);
  return byte;
}

}  // namespace

Vocabulary::Vocabulary(const Metadata& metadata, Spelling spelling) : starts_{0} {
  const std::vector<std::string>& texts = metadata.strings("tokenizer.ggml.tokens");
  if (texts.empty()) fail("tokenizer.ggml.tokens is empty");
  const std::vector<int64_t> types = metadata.contains("tokenizer.ggml.token_type")
                                         ? metadata.integers("tokenizer.ggml.token_type")
                                         : std::vector(texts.size(), static_cast<int64_t>(TokenType::Normal));
  if (types.size() != texts.size()) {
    fail("tokenizer.ggml.token_type has {} entries for {} tokens", types.size(), texts.size());
  }

  slots_.assign(std::bit_ceil(2 * texts.size()), kNoToken);
  byte_tokens_.fill(kNoToken);
  for (size_t id = 0; id < texts.size(); ++id) {
    if (types[id] < static_cast<int64_t>(TokenType::Normal) || types[id] > static_cast<int64_t>(TokenType::Byte)) {
      fail("tokenizer.ggml.token_type gives token {} the unknown type {}", id, types[id]);
    }
    if (texts[id].size() > kMaxTokenTextBytes) {
      fail("tokenizer.ggml.tokens: token {} has {} bytes; the limit is {}", id, texts[id].size(), kMaxTokenTextBytes);
    }
    add(texts[id], static_cast<TokenType>(types[id]), spelling);
  }
}

void Vocabulary::add(std::string_view text, TokenType type, Spelling spelling) {
  const auto token = static_cast<Token>(size());
  const bool spelled = type == TokenType::Normal && append_unspelled(spelling, text, pieces_);
  if (type == TokenType::Byte) {
    const uint8_t byte = parse_byte_token(text, token);
    byte_tokens_[byte] = token;
    pieces_ += static_cast<char>(byte);
  } else if (!spelled && type != TokenType::Unused) {
    pieces_ += text;
  }
  types_.push_back(type);
  starts_.push_back(pieces_.size());

  if (!spelled) return;
  const std::string_view bytes = piece(token);
  Token& slot = slots_[slot_of(bytes)];
  if (slot == kNoToken) slot = token;
  if (spelling == Spelling::ByteLevel && bytes.size() == 1) byte_tokens_[static_cast<uint8_t>(bytes[0])] = slot;
}

size_t Vocabulary::slot_of(std::string_view bytes) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>{}(bytes)&mask;
  while (slots_[slot] != kNoToken && piece(slots_[slot]) != bytes) slot = (slot + 1) & mask;
  return slot;
}

Token Vocabulary::byte_token(char byte) const {
  const auto value = static_cast<uint8_t>(byte);
  if (byte_tokens_[value] == kNoToken) {
    fail("this model's vocabulary has no token for the byte 0x{:02X}; remove it from the text", value);
  }
  return byte_tokens_[value];
}

}  // namespace lockstep
