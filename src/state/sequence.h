#pragma once

#include <span>
#include <vector>

#include "backend/transfer.h"
#include "state/stream.h"

namespace lockstep {

// This many of the last tokens can be cut off without a replay, unless the sequence was restored or cut among them.
constexpr int64_t kRollbackReserve = 32;
// A snapshot of V4 holds some 25 MiB.
constexpr int64_t kMostSnapshots = 8;

// All that the model keeps of one list of tokens. Copying it is a fork.
//
// Whatever rows a sequence holds are exactly those of its tokens. Histories are always complete. A tail may be short or
// empty, after a cut or in the middle of a prompt; a Schedule then finds the tokens to replay.
class Sequence {
 public:
  // The first rows of a history, on another device that reads them. A cut shortens it, and stream_on() tops it up.
  struct Mirror {
    int stream;
    Device* device;
    Stream rows;
  };

  // `specs` belongs to the model, which must outlive the sequence.
  explicit Sequence(std::span<const StreamSpec> specs) : specs_(specs), streams_(specs.size()) {}

  int64_t size() const { return std::ssize(tokens_); }
  std::span<const Token> tokens() const { return tokens_; }
  std::span<const StreamSpec> specs() const { return specs_; }
  const Stream& stream(int index) const { return streams_[index]; }
  std::span<const Mirror> mirrors() const { return mirrors_; }

  // How many of the first tokens have rows that another kind of device computed.
  int64_t foreign_tokens() const { return foreign_tokens_; }

  // Keeps the first `size` tokens. Any size will do.
  void cut(int64_t size);
  // Keeps the longest prefix shared with `tokens` that leaves one of them to evaluate, and returns the rest.
  std::span<const Token> cut_to_prefix_of(std::span<const Token> tokens);

  // Holds on to the present tails, so that a later cut to here, or a little after, replays nothing before here.
  void snapshot();

  // Visits every page that the sequence keeps alive, some more than once.
  using PageVisitor = std::function<void(const Device* device, const std::byte* page, int64_t bytes)>;
  void visit_pages(const PageVisitor& visit) const;

  // For the code that evaluates and restores, which must keep the rule above.
  Stream& stream(int index) { return streams_[index]; }
  // The stream itself if it is on `device`, and otherwise its whole mirror there. Its rows must all have been written.
  using ByteMover = decltype(&transfer_bytes);
  const Stream& stream_on(Device& device, int index, ByteMover move = transfer_bytes);
  // Makes `rows` the result of stream_on(), in a sequence that stands in for one of another process.
  void borrow(Device& device, int index, Stream rows);
  void append(std::span<const Token> tokens) { tokens_.append_range(tokens); }
  void mark_foreign() { foreign_tokens_ = size(); }
  // Returns to `size` tokens after an evaluation that failed. Its replay may have left rows of the tails unwritten
  // from `replayed_from` on, so these go too. Snapshots are only taken between passes, and stay.
  void undo(int64_t size, int64_t replayed_from);
  // Makes tail `index` start at `row` or earlier and reach as far as it can, from itself or from a snapshot.
  void recall_tail(int index, int64_t row);
  // Frees the pages of a layer's tails that no token from `position` on needs, apart from the rollback reserve.
  void trim_tails(int layer, int64_t position);

 private:
  struct Snapshot {
    int64_t position;
    std::vector<Stream> tails;  // by stream; a history's is empty
  };

  Stream& mirror_on(Device& device, int index);

  std::span<const StreamSpec> specs_;
  std::vector<Token> tokens_;
  int64_t foreign_tokens_ = 0;
  std::vector<Stream> streams_;
  std::vector<Mirror> mirrors_;
  std::vector<Snapshot> snapshots_;  // by ascending position
};

}  // namespace lockstep
