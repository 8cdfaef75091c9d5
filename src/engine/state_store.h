#pragma once

#include <filesystem>

#include "base/file_io.h"
#include "engine/engine.h"
#include "state/state_file.h"

namespace lockstep {

using StateBytes = std::vector<std::byte>;

// Saves and restores an engine's sequences. Saving first makes the sequence's tails whole. Restoring makes a new
// sequence, so a state that is refused changes nothing.
class StateStore {
 public:
  // Reads samples of every tensor, so keep the store while the model lives.
  explicit StateStore(const Engine& engine);

  const StateOwner& owner() const { return owner_; }

  StateBytes save(Sequence& sequence) const;
  void save(Sequence& sequence, AtomicFile& file) const;  // and commits it
  void save(Sequence& sequence, const std::filesystem::path& path) const;

  Sequence restore(std::span<const std::byte> bytes) const;
  Sequence restore(const std::filesystem::path& path) const;

 private:
  const Engine& engine_;
  StateOwner owner_;
};

}  // namespace lockstep
