#pragma once

#include <bitset>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace lockstep {

// Finds control and user-defined tokens, which are matched by their text before anything is split or merged.
class AddedTokens {
 public:
  struct Match {
    size_t start;
    Token token;
  };

  // The vocabulary must outlive this.
  explicit AddedTokens(const Vocabulary& vocabulary);

  // The leftmost match and the longest one there, or kNoToken at the end of the text.
  Match first_in(std::string_view text, bool with_control) const;
  // The token with exactly this text, or kNoToken.
  Token find(std::string_view text) const;

 private:
  struct Entry {
    std::string_view text;
    Token token;
    bool is_control;
  };
  const Entry* longest_prefix(std::string_view text, bool with_control) const;

  std::vector<Entry> entries_;  // sorted by text, none empty and no two alike
  std::bitset<256> first_bytes_;
};

}  // namespace lockstep
