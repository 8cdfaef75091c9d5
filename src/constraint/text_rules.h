#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "constraint/grammar.h"
#include "constraint/number_range.h"
#include "text/tokenizer.h"

namespace lockstep {

// A grammar with rules for characters, numbers and markup. All text that they take or match is valid UTF-8.
class TextRules : public Grammar {
 public:
  using Characters = std::set<std::string>;

  explicit TextRules(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  const Tokenizer& tokenizer() const { return tokenizer_; }

  Rule character_except(const Characters& excluded);
  Rule any_text(CountRange length) { return taking_plain_text(repeat(character_except({}), length)); }
  Rule one_of(std::vector<std::string> texts);
  // A text that is none of `names`, and whose characters are not `excluded`. Once it can no longer become a name, it
  // goes on as `rest`.
  Rule none_of(const std::vector<std::string>& names, const Characters& excluded, Rule rest);
  // Exactly this text, with the vocabulary's own tokens for the markers in it.
  Rule markup(std::string_view spelling);
  // In JSON's spelling without an exponent, with up to `decimals` digits after the point, and within int64_t.
  Rule number_within(NumberRange range, int decimals);

 private:
  struct Digits {
    char lowest;
    char highest;
    bool may_omit_final_zeros = false;
  };

  Rule between(std::string_view low, std::string_view high, Digits digits);
  Rule whole_number_between(uint64_t low, uint64_t high);
  Rule magnitude_between(__int128_t low, __int128_t high, int decimals);

  Tokenizer tokenizer_;
  std::map<Characters, Rule> character_rules_;
};

}  // namespace lockstep
