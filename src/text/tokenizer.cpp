#include "text/tokenizer.h"

#include <set>

#include "base/error.h"
#include "text/added_tokens.h"
#include "text/encoder.h"
#include "text/pair_merger.h"
#include "text/vocabulary.h"

namespace lockstep {
namespace {

constexpr std::string_view kEndKeys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eos_token_ids",
                                         "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"};

// Many files name only one of their end markers in the keys. These count where they are added tokens.
constexpr std::string_view kEndMarkers[] = {"<｜end▁of▁sentence｜>", "<|im_end|>", "<|endoftext|>",
                                            "<|end_of_text|>",       "<|eot_id|>", "<|eom_id|>",
                                            "<end_of_turn>",         "[EOS]",      "[EOT]"};

Spelling spelling_of(const Metadata& metadata) {
  const std::string model = metadata.string("tokenizer.ggml.model", "none");
  if (model == "gpt2") return Spelling::ByteLevel;
  if (model == "llama") return Spelling::SentencePiece;
  if (model == "none" || model == "no_vocab") fail("this model has no tokenizer, so it takes token ids but no text");
  fail("tokenizer.ggml.model is '{}'; only gpt2 (byte-level BPE) and llama (SentencePiece) are supported", model);
}

Token token_in_key(int64_t id, std::string_view key, const Vocabulary& vocabulary) {
  if (id < 0 || id >= vocabulary.size()) fail("{} is {}, but there are {} tokens", key, id, vocabulary.size());
  return static_cast<Token>(id);
}

std::optional<Token> bos_of(const Metadata& metadata, const Vocabulary& vocabulary) {
  constexpr std::string_view kKey = "tokenizer.ggml.bos_token_id";
  if (!metadata.contains(kKey)) return std::nullopt;
  return token_in_key(metadata.integer(kKey), kKey, vocabulary);
}

Token checked_token(Token token, const Vocabulary& vocabulary) {
  if (token < 0 || token >= vocabulary.size()) {
    fail("token id {} is outside the vocabulary, whose ids are 0 to {}", token, vocabulary.size() - 1);
  }
  return token;
}

void check_length(std::string_view text) {
  if (text.size() > PairMerger::kMaxBytes) {
    fail("the text has {} bytes; give at most {} at a time", text.size(), PairMerger::kMaxBytes);
  }
}

}  // namespace

struct Tokenizer::Tables {
  Tables(const Metadata& metadata, Spelling spelling)
      : vocabulary(metadata, spelling),
        added(vocabulary),
        encoder(spelling == Spelling::ByteLevel ? make_byte_pair_encoder(metadata, vocabulary)
                                                : make_sentence_piece_encoder(metadata, vocabulary)),
        bos(bos_of(metadata, vocabulary)),
        adds_bos(metadata.boolean("tokenizer.ggml.add_bos_token", bos && encoder->adds_bos_by_default())) {
    if (adds_bos && !bos) fail("tokenizer.ggml.add_bos_token is true, but tokenizer.ggml.bos_token_id is missing");
    for (const std::string_view key : kEndKeys) {
      if (!metadata.contains(key)) continue;
      for (const int64_t id : metadata.integers(key)) ends.insert(token_in_key(id, key, vocabulary));
    }
    for (const std::string_view marker : kEndMarkers) {
      if (const Token token = added.find(marker); token != kNoToken) ends.insert(token);
    }
  }

  Vocabulary vocabulary;
  AddedTokens added;
  std::unique_ptr<Encoder> encoder;
  std::optional<Token> bos;
  bool adds_bos;
  std::set<Token> ends;
};

Tokenizer::Tokenizer(const Metadata& metadata) : tables_(std::make_shared<Tables>(metadata, spelling_of(metadata))) {}

std::vector<Token> Tokenizer::encode(std::string_view text, bool parse_control) const {
  check_length(text);
  std::vector<Token> tokens;
  while (!text.empty()) {
    const AddedTokens::Match match = tables_->added.first_in(text, parse_control);
    if (match.start > 0) tables_->encoder->append_tokens(text.substr(0, match.start), tokens);
    if (match.token == kNoToken) break;
    tokens.push_back(match.token);
    text.remove_prefix(match.start + piece(match.token).size());
  }
  return tokens;
}

std::vector<Token> Tokenizer::encode_spans(std::span<const TextSpan> spans) const {
  std::vector<Token> tokens;
  std::string plain;  // since the last added token: merges cross the borders of spans
  const auto encode_plain = [&] {
    check_length(plain);
    if (!plain.empty()) tables_->encoder->append_tokens(plain, tokens);
    plain.clear();
  };
  for (const TextSpan& span : spans) {
    std::string_view text = span.text;
    while (span.is_markup) {
      const AddedTokens::Match match = tables_->added.first_in(text, true);
      if (match.token == kNoToken) break;
      plain += text.substr(0, match.start);
      encode_plain();
      tokens.push_back(match.token);
      text.remove_prefix(match.start + piece(match.token).size());
    }
    plain += text;
  }
  encode_plain();
  return tokens;
}

std::vector<Token> Tokenizer::encode_prompt(std::string_view text) const {
  std::vector<Token> tokens = encode(text, true);
  if (tables_->adds_bos && (tokens.empty() || tokens[0] != bos())) tokens.insert(tokens.begin(), *bos());
  return tokens;
}

std::string_view Tokenizer::piece(Token token) const {
  return tables_->vocabulary.piece(checked_token(token, tables_->vocabulary));
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string text;
  for (const Token token : tokens) text += piece(token);
  return text;
}

bool Tokenizer::is_control(Token token) const {
  return tables_->vocabulary.is_control(checked_token(token, tables_->vocabulary));
}

bool Tokenizer::is_markup(Token token) const {
  return is_control(token) || tables_->vocabulary.type(token) == TokenType::UserDefined;
}

bool Tokenizer::ends_generation(Token token) const { return tables_->ends.contains(token); }

std::optional<Token> Tokenizer::bos() const { return tables_->bos; }

std::optional<Token> Tokenizer::find(std::string_view text) const {
  Token token = tables_->added.find(text);
  if (token == kNoToken) token = tables_->vocabulary.find_normal(text);
  return token == kNoToken ? std::nullopt : std::optional(token);
}

int64_t Tokenizer::size() const { return tables_->vocabulary.size(); }

}  // namespace lockstep
