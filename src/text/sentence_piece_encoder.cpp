#include <cmath>

#include "base/error.h"
#include "text/encoder.h"
#include "text/pair_merger.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

// An integer that falls as the score rises.
uint32_t rank_of_score(float score) {
  const uint32_t magnitude = float_bits(std::fabs(score));
  return score < 0 ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

class SentencePieceEncoder final : public Encoder {
 public:
  SentencePieceEncoder(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), adds_space_(metadata.boolean("tokenizer.ggml.add_space_prefix", true)) {
    const std::vector<double> scores = metadata.reals("tokenizer.ggml.scores");
    if (std::ssize(scores) != vocabulary.size()) {
      fail("tokenizer.ggml.scores has {} entries for {} tokens", scores.size(), vocabulary.size());
    }
    for (const double score : scores) {
      if (std::isnan(score)) fail("tokenizer.ggml.scores: the score of token {} is not a number", ranks_.size());
      ranks_.push_back(rank_of_score(static_cast<float>(score)));
    }
  }

  void append_tokens(std::string_view text, std::vector<Token>& tokens) const override {
    // SentencePiece cannot tell a U+2581 in the text from a space.
    std::string spaced = adds_space_ ? " " : "";
    append_unspelled(Spelling::SentencePiece, text, spaced);

    const auto first_character = [&](std::string_view rest) {
      const size_t length = first_utf8_unit(rest).length;
      return PairMerger::Start{vocabulary_.find_normal(rest.substr(0, length)), length};
    };
    const auto find_merge = [&](Token, Token, std::string_view bytes) {
      const Token token = vocabulary_.find_normal(bytes);
      return token == kNoToken ? Merge{} : Merge{token, ranks_[token]};
    };
    PairMerger().run(spaced, first_character, find_merge, [&](Token token, std::string_view bytes) {
      if (token != kNoToken) return tokens.push_back(token);
      for (const char byte : bytes) tokens.push_back(vocabulary_.byte_token(byte));
    });
  }

  bool adds_bos_by_default() const override { return true; }

 private:
  const Vocabulary& vocabulary_;
  bool adds_space_;
  std::vector<uint32_t> ranks_;
};

}  // namespace

std::unique_ptr<Encoder> make_sentence_piece_encoder(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<SentencePieceEncoder>(metadata, vocabulary);
}

}  // namespace lockstep
