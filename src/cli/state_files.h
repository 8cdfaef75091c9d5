#pragma once

#include <optional>

#include "cli/flags.h"
#include "engine/state_store.h"

namespace lockstep {

struct StateOptions {
  std::string load;
  std::string save;

  void declare(Flags& flags);
};

// What --load-state and --save-state do around one sequence.
class StateFiles {
 public:
  // Fails now, not after the work, if the state cannot be saved.
  StateFiles(const StateOptions& options, const Engine& engine);

  // The longest prefix of `tokens` that the loaded state can supply, short of the last one.
  Sequence start(std::span<const Token> tokens) const;
  void finish(Sequence& sequence);

 private:
  const StateOptions& options_;
  const Engine& engine_;
  std::optional<StateStore> store_;
  std::optional<AtomicFile> output_;
};

}  // namespace lockstep
