#include "small_vocabulary.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep::test {

SmallVocabulary SmallVocabulary::byte_level(std::string pre) {
  SmallVocabulary vocabulary{.model = "gpt2", .pre = std::move(pre)};
  char32_t stand_in = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    vocabulary.add(utf8_of(byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173 ? stand_in++ : byte));
  }
  return vocabulary;
}

SmallVocabulary SmallVocabulary::sentence_piece() {
  SmallVocabulary vocabulary{.model = "llama"};
  for (int byte = 0; byte < 256; ++byte) vocabulary.add(fmt::format("<0x{:02X}>", byte), TokenType::Byte);
  vocabulary.add("▁");
  return vocabulary;
}

Token SmallVocabulary::add(std::string text, TokenType type, double score) {
  tokens.push_back(std::move(text));
  types.push_back(static_cast<int64_t>(type));
  scores.push_back(score);
  return static_cast<Token>(tokens.size() - 1);
}

void SmallVocabulary::merge(const std::string& left, const std::string& right) {
  merges.push_back(left + " " + right);
  if (!std::ranges::contains(tokens, left + right)) add(left + right);
}

Metadata SmallVocabulary::metadata() const {
  Metadata metadata;
  metadata.set_string("tokenizer.ggml.model", model);
  metadata.set_string("tokenizer.ggml.pre", pre);
  metadata.set("tokenizer.ggml.tokens", {ValueType::String, true, tokens});
  metadata.set("tokenizer.ggml.token_type", {ValueType::I32, true, types});
  metadata.set("tokenizer.ggml.scores", {ValueType::F32, true, scores});
  metadata.set("tokenizer.ggml.merges", {ValueType::String, true, merges});
  return metadata;
}

Strings pieces_of(const Tokenizer& tokenizer, std::string_view text, bool parse_control) {
  Strings pieces;
  for (const Token token : tokenizer.encode(text, parse_control)) pieces.emplace_back(tokenizer.piece(token));
  return pieces;
}

std::string utf8_of(char32_t code_point) {
  const int trailing = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
  constexpr char32_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  std::string bytes(1, static_cast<char>(kLeads[trailing] | (code_point >> (6 * trailing))));
  for (int i = trailing - 1; i >= 0; --i) bytes += static_cast<char>(0x80 | ((code_point >> (6 * i)) & 0x3F));
  return bytes;
}

std::string repeated(std::string_view text, size_t times) {
  std::string result;
  for (size_t i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace lockstep::test
