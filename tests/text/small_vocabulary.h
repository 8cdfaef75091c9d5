#pragma once

#include <string>
#include <vector>

#include "format/metadata.h"
#include "text/tokenizer.h"
#include "text/vocabulary.h"

namespace lockstep::test {

using Strings = std::vector<std::string>;

// A vocabulary to add to, in which a byte's token has the byte's value as its id.
struct SmallVocabulary {
  static SmallVocabulary byte_level(std::string pre = "deepseek-v3");
  static SmallVocabulary sentence_piece();

  Token add(std::string text, TokenType type = TokenType::Normal, double score = 0);
  // Adds the merge, and its result unless that is there already.
  void merge(const std::string& left, const std::string& right);
  Metadata metadata() const;
  Tokenizer tokenizer() const { return Tokenizer(metadata()); }

  std::string model;
  std::string pre;
  Strings tokens;
  std::vector<int64_t> types;
  std::vector<double> scores;
  Strings merges;
};

// The pieces of the text's tokens.
Strings pieces_of(const Tokenizer& tokenizer, std::string_view text, bool parse_control = false);

std::string utf8_of(char32_t code_point);
std::string repeated(std::string_view text, size_t times);

}  // namespace lockstep::test
