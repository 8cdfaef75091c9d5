#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "format/metadata.h"
#include "text/vocabulary.h"

namespace lockstep {

// Turns the text between added tokens into normal and byte tokens.
class Encoder {
 public:
  virtual ~Encoder() = default;

  // `text` has 1 to PairMerger::kMaxBytes bytes.
  virtual void append_tokens(std::string_view text, std::vector<Token>& tokens) const = 0;
  virtual bool adds_bos_by_default() const = 0;
};

// The vocabulary must outlive the encoder.
std::unique_ptr<Encoder> make_byte_pair_encoder(const Metadata& metadata, const Vocabulary& vocabulary);
std::unique_ptr<Encoder> make_sentence_piece_encoder(const Metadata& metadata, const Vocabulary& vocabulary);

}  // namespace lockstep
