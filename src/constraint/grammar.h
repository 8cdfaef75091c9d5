#pragma once

#include <bitset>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "base/numbers.h"

namespace lockstep {

using Rule = int32_t;
using ByteSet = std::bitset<256>;

struct CountRange {
  static constexpr int32_t kUnlimited = std::numeric_limits<int32_t>::max();
  int32_t least = 0;
  int32_t most = kUnlimited;

  bool operator==(const CountRange&) const = default;
};

// What an output parser acts on wherever it stands. A grammar may spell these out, but free text cannot hold them.
inline constexpr std::string_view kReservedTexts[] = {"</think>", "<｜tool▁", "｜DSML｜", "<tool_call>",
                                                      "</tool_call>"};
// A matcher keeps them out of free text only. Whoever spells a client's text with Grammar::text must look.
bool has_reserved_text(std::string_view text);

// Most tokens are plain text: whole characters, none of which ends a JSON string or begins a reserved text. Where a
// grammar takes any plain text, the mask allows those tokens without matching them.
constexpr bool is_plain_character(std::string_view character) {
  return static_cast<uint8_t>(character[0]) >= ' ' && character != "\"" && character != "\\" && character != "<" &&
         character != "｜";
}

// A context-free grammar over bytes and marker tokens, without left recursion.
class Grammar {
 public:
  static constexpr Rule kNever = 0;  // matches no text
  static constexpr Rule kEmpty = 1;
  static constexpr int64_t kMostRules = 400'000;

  struct Node {
    enum class Kind : uint8_t { Choice, Sequence, Repeat, Text, Bytes, Marker };
    Kind kind = Kind::Choice;
    bool takes_plain_text = false;  // of a Repeat: one character each time round
    Token marker = 0;
    CountRange count;
    std::vector<Rule> children;
    std::string text;
    ByteSet bytes;
  };

  Grammar();

  Rule text(std::string_view bytes);
  Rule byte_range(uint8_t lowest, uint8_t highest);
  Rule byte_among(std::string_view bytes);
  // That token, and no other spelling of its text.
  Rule marker(Token token);
  Rule sequence(std::vector<Rule> parts);
  Rule choice(std::vector<Rule> alternatives);
  Rule optional(Rule rule) { return choice({rule, kEmpty}); }
  Rule repeat(Rule rule, CountRange count);
  // For recursion: make an empty choice, refer to it, and fill it later.
  void add_alternative(Rule choice, Rule alternative);
  Rule taking_plain_text(Rule rule);

  const Node& operator[](Rule rule) const { return nodes_[rule]; }
  // By rule, whether any text matches it. A matcher that enters only those never meets a dead end.
  std::vector<bool> satisfiable_rules() const;
  void require_satisfiable(Rule rule) const;  // an Error otherwise

 private:
  Rule add(Node node);

  std::vector<Node> nodes_;
};

}  // namespace lockstep
