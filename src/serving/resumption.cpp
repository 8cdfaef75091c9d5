#include "serving/resumption.h"

#include "state/schedule.h"

namespace lockstep {

Resumption::Resumption(const Model& model, std::span<const Token> prefix, bool takes_foreign)
    : layers_(model.layers()), prefix_(prefix), takes_foreign_(takes_foreign), best_(model.streams()) {}

void Resumption::offer(const Sequence& candidate) {
  const int64_t shared = common_length(candidate.tokens(), prefix_);
  if (shared <= cached_ || (is_foreign(candidate) && !takes_foreign_)) return;
  Sequence fork = candidate;
  fork.cut(shared);

  Sequence trial = fork;  // a schedule drops the tails that it has no use for
  const Schedule schedule(trial, layers_, std::ssize(prefix_) + 1, std::ssize(prefix_));
  int64_t skipped = 0;
  for (int layer = 0; layer < layers_; ++layer) skipped += schedule.input_from(layer);
  if (std::pair(skipped, shared) <= std::pair(skipped_, best_.size())) return;
  best_ = std::move(fork);
  cached_ = schedule.input_from(0);
  skipped_ = skipped;
}

}  // namespace lockstep
