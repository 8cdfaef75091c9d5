#pragma once

#include <string_view>
#include <vector>

namespace lockstep {

// What a value of `tokenizer.ggml.pre` stands for.
struct PreTokenizer {
  std::vector<std::string_view> names;
  std::vector<std::string_view> patterns;  // for a Splitter
  bool takes_whole_words = false;          // a word that is a token is that token, whatever the merges would make of it
  bool adds_bos = false;                   // unless the file says otherwise
  bool merges_optional = false;            // without merges, a token's id is its rank
};

// An unknown name is an Error, since other patterns would give plausible but wrong tokens.
const PreTokenizer& find_pre_tokenizer(std::string_view name);

}  // namespace lockstep
