#pragma once

#include "model/model.h"
#include "state/sequence.h"

namespace lockstep {

inline int64_t common_length(std::span<const Token> a, std::span<const Token> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

inline bool is_foreign(const Sequence& sequence) { return sequence.foreign_tokens() > 0; }

// The best start found so far for the logits of the token that follows a prefix. The longest is not always the best,
// since its tails may need a replay.
class Resumption {
 public:
  // Begins with an empty sequence. The prefix must outlive it. State of another arithmetic would change the reply, so
  // it is turned down unless the client has asked for it.
  Resumption(const Model& model, std::span<const Token> prefix, bool takes_foreign);

  // Any sequence will do. It is cut to what it shares with the prefix, and taken if that leaves less work.
  void offer(const Sequence& candidate);

  std::span<const Token> prefix() const { return prefix_; }
  const Sequence& sequence() const { return best_; }
  // How many tokens no layer has to see again.
  int64_t cached() const { return cached_; }

 private:
  int layers_;
  std::span<const Token> prefix_;
  bool takes_foreign_;
  Sequence best_;
  int64_t cached_ = 0;
  int64_t skipped_ = 0;  // tokens, summed over the layers
};

}  // namespace lockstep
