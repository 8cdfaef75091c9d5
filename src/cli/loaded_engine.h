#pragma once

#include "cli/model_choice.h"
#include "planner/planned_engine.h"

namespace lockstep {

// The flags of every command that loads a model. The numbers of sequences and snapshots are the command's to set.
struct ModelOptions : PlanOptions {
  ModelChoice choice;

  void declare(Flags& flags,
               std::string_view context_help =
                   "The most tokens in a sequence; 0 for all that the model and the memory allow, up to 32768");
  Plan plan(const Gguf& file) const;  // its notes go to standard error
};

struct LoadedEngine : PlannedEngine {
  explicit LoadedEngine(const ModelOptions& options);
};

}  // namespace lockstep
