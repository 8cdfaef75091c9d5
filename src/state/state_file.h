#pragma once

// A sequence as bytes, in the format of docs/state.md. They hold its tokens, its histories and the least of its tails,
// so equal state is equal bytes.

#include "state/fingerprint.h"
#include "state/sequence.h"

namespace lockstep {

// Whose state the bytes are, or must be.
struct StateOwner {
  Fingerprint model;
  uint64_t arithmetic;  // of the devices under its layers
  std::span<const StreamSpec> specs;
  int64_t vocabulary_size;
  int64_t context_tokens;
};

// Where the state of so many tokens has each stream's rows.
struct StateLayout {
  struct Rows {
    int64_t first;
    int64_t end;
    int64_t offset;
  };

  StateLayout(std::span<const StreamSpec> specs, int64_t tokens);

  std::vector<Rows> streams;
  int64_t bytes = 0;
  int64_t tail_bytes = 0;  // the part that cutting a longer state cannot bring back
};

using ByteSink = std::function<void(std::span<const std::byte> bytes)>;
// Fills a prefix of `room` and returns its length, which is 0 only at the end.
using ByteSource = std::function<size_t(std::span<std::byte> room)>;

// The sequence's tails must be whole.
void write_state(const StateOwner& owner, const Sequence& sequence, const ByteSink& sink);

// An Error that starts with `name` unless the bytes are a whole and undamaged state of the owner's. Memory is taken
// only as bytes arrive. State of another arithmetic is accepted, and has Sequence::foreign_tokens().
Sequence read_state(const StateOwner& owner, const ByteSource& source, std::string_view name);

}  // namespace lockstep
