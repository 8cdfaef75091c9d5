#pragma once

#include "state/sequence.h"

namespace lockstep {

inline int64_t common_length(std::span<const Token> a, std::span<const Token> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

// The best start found so far for the logits of the token that follows a prefix. The longest is not always the best,
// since its tails may need a replay.
class Resumption {
 public:
  // Begins with an empty sequence. The prefix must outlive it.
  Resumption(std::span<const StreamSpec> specs, int layers, std::span<const Token> prefix);

  // Any sequence will do. It is cut to what it shares with the prefix, and taken if that leaves less work.
  void offer(const Sequence& candidate);

  std::span<const Token> prefix() const { return prefix_; }
  const Sequence& sequence() const { return best_; }
  // How many tokens no layer has to see again.
  int64_t cached() const { return cached_; }

 private:
  int layers_;
  std::span<const Token> prefix_;
  Sequence best_;
  int64_t cached_ = 0;
  int64_t skipped_ = 0;  // tokens, summed over the layers
};

}  // namespace lockstep
