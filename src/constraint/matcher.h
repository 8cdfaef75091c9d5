#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "constraint/grammar.h"

namespace lockstep {

// Follows every reading of a text under a grammar at once. A state is a list of parser stacks. States and the steps
// between them are worked out when first met and then remembered, so that a byte usually costs one table look-up.
class Matcher {
 public:
  using State = int32_t;
  static constexpr State kDead = 0;  // from any other state, some text leads to a complete one

  Matcher(Grammar grammar, Rule root);

  State start();
  State after_byte(State state, uint8_t byte) {
    const State known = steps_[state * kStepsPerState + byte];
    return known != kUnknown ? known : work_out_step(state, byte);
  }
  State after_marker(State state, Token token);

  bool is_complete(State state) const { return states_[state].complete; }
  // Any plain text of up to this many characters may follow.
  int32_t plain_room(State state) const { return states_[state].plain_room; }
  std::vector<Token> next_markers(State state) const;

  // Call it after each token, to bound the memory of a long reply and the time of one mask.
  // It may forget all other states, and returns this one's new name.
  State keep_only(State state);

 private:
  using Stack = int32_t;  // the index of its top frame; stacks share their lower frames
  static constexpr Stack kBottom = -1;
  static constexpr State kUnknown = -1;
  static constexpr size_t kStepsPerState = 256;

  struct Frame {
    Rule rule;
    int32_t position;  // bytes, parts or repetitions done
    Stack below;
    bool operator==(const Frame&) const = default;
  };
  struct FrameHash {
    size_t operator()(const Frame& frame) const;
  };
  struct Readings {
    std::vector<Stack> origins;        // what the last step left
    std::string_view reserved_so_far;  // the beginning of a reserved text that the text ends in
    std::vector<Stack> waiting;        // the origins, unfolded until a text, byte or marker is on top
    bool complete = false;
    int32_t plain_room = 0;
  };

  void forget();
  Stack push(Rule rule, int32_t position, Stack below);
  State state_of(const std::vector<Stack>& origins, std::string_view reserved_so_far = {});
  Readings unfold(const std::vector<Stack>& origins);
  State work_out_step(State state, uint8_t byte);

  Grammar grammar_;
  Rule root_;
  std::vector<bool> satisfiable_;
  std::vector<Frame> frames_;
  std::unordered_map<Frame, Stack, FrameHash> stack_of_frame_;
  std::vector<Readings> states_;
  std::map<std::pair<std::vector<Stack>, std::string_view>, State> state_of_origins_;
  size_t unfolded_frames_ = 0;  // since keep_only
  std::vector<State> steps_;    // [state, byte]
};

}  // namespace lockstep
