#pragma once

#include <span>
#include <vector>

#include "state/stream.h"

namespace lockstep {

// All that the model keeps of one list of tokens. Copying it is a fork.
//
// Whatever rows a sequence holds are exactly those of its tokens. Histories are always complete. A tail may be short or
// empty, after a cut or in the middle of a prompt; a Schedule then finds the tokens to replay.
class Sequence {
 public:
  // `specs` belongs to the model, which must outlive the sequence.
  explicit Sequence(std::span<const StreamSpec> specs) : specs_(specs), streams_(specs.size()) {}

  int64_t size() const { return std::ssize(tokens_); }
  std::span<const Token> tokens() const { return tokens_; }
  std::span<const StreamSpec> specs() const { return specs_; }
  const Stream& stream(int index) const { return streams_[index]; }

  // Keeps the first `size` tokens. Any size will do.
  void cut(int64_t size);

  // Holds on to the present tails, so that a later cut to here, or a little after, replays nothing before here.
  void snapshot();

  // For the code that evaluates and restores, which must keep the rule above.
  Stream& stream(int index) { return streams_[index]; }
  void append(std::span<const Token> tokens) { tokens_.insert(tokens_.end(), tokens.begin(), tokens.end()); }
  // Returns to `size` tokens after an evaluation that failed. A replay may have left rows of the tails unwritten, so
  // these are dropped; snapshots are only taken between passes, and stay.
  void undo(int64_t size);
  // Makes tail `index` start at `row` or earlier and reach as far as it can, from itself or from a snapshot.
  void recall_tail(int index, int64_t row);
  // Frees the tails' pages that no token from `position` on needs, apart from a reserve for cheap rollback.
  void trim_tails(int64_t position);

 private:
  struct Snapshot {
    int64_t position;
    std::vector<Stream> tails;  // by stream; a history's is empty
  };

  std::span<const StreamSpec> specs_;
  std::vector<Token> tokens_;
  std::vector<Stream> streams_;
  std::vector<Snapshot> snapshots_;  // by ascending position
};

}  // namespace lockstep
