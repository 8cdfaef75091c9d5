#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "constraint/grammar.h"
#include "sampling/token_mask.h"
#include "text/tokenizer.h"

namespace lockstep {

// The ordinary tokens as a trie over their bytes, so that tokens with a common beginning are matched or refused at
// once.
struct TokenIndex {
  static constexpr uint8_t kNotPlain = 255;

  struct Node {
    Token token;    // that ends here, or -1
    int32_t end;    // of this node's subtree
    int32_t depth;  // bytes before this one
    uint8_t byte;
    uint8_t longest_plain_length;  // in the subtree
  };

  explicit TokenIndex(const Tokenizer& source);

  Tokenizer tokenizer;
  std::vector<Node> trie;              // each node is followed by its subtree
  std::vector<uint8_t> plain_lengths;  // by token, in characters, or kNotPlain
  std::vector<Token> end_tokens;
  size_t longest_piece = 0;
};

// Some text must satisfy `root`.
std::unique_ptr<TokenMask> grammar_mask(std::shared_ptr<const TokenIndex> index, Grammar grammar, Rule root);

}  // namespace lockstep
