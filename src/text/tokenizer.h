#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/numbers.h"
#include "format/metadata.h"

namespace lockstep {

struct TextSpan {
  std::string text;
  bool is_markup = false;
};

// The byte-level BPE or SentencePiece tokenizer that a file's `tokenizer.ggml.*` keys describe. It keeps no reference
// to the metadata, copies share their tables, and any number of threads may use one at once.
class Tokenizer {
 public:
  explicit Tokenizer(const Metadata& metadata);

  // Takes any bytes and adds no BOS. Without `parse_control`, the text of a control token is ordinary text;
  // user-defined tokens such as <think> are recognised either way. A byte that the vocabulary cannot spell is an Error.
  std::vector<Token> encode(std::string_view text, bool parse_control) const;
  // Encodes the spans as one text, but recognises control and user-defined tokens only within those that are markup.
  std::vector<Token> encode_spans(std::span<const TextSpan> spans) const;
  // Parses control tokens, and adds BOS if the file asks for it and the text does not begin with it.
  std::vector<Token> encode_prompt(std::string_view text) const;

  // Raw bytes, which may end in the middle of a character (see Utf8Stream). An id out of range is an Error.
  std::string_view piece(Token token) const;
  // The pieces end to end, with control tokens' text and the space that SentencePiece puts before a text.
  std::string decode(std::span<const Token> tokens) const;

  bool is_control(Token token) const;
  bool is_markup(Token token) const;  // a control or user-defined token
  bool ends_generation(Token token) const;
  std::optional<Token> bos() const;
  // The token whose piece is exactly `text`.
  std::optional<Token> find(std::string_view text) const;
  int64_t size() const;

 private:
  struct Tables;
  std::shared_ptr<const Tables> tables_;
};

}  // namespace lockstep
