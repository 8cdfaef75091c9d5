#pragma once

#include "cli/model_choice.h"
#include "planner/planner.h"

namespace lockstep {

// The flags of every command that loads a model.
struct ModelOptions {
  ModelChoice choice;
  int64_t threads = 0;  // 0 or -1 for one on each core
  int64_t context_tokens = 0;
  int64_t batch_tokens = 0;  // 0 if not given, as is the next
  int64_t micro_batch_tokens = 0;
  CacheTypes cache_types;
  MachineChoice machine;
  Constraints constraints;
  int64_t sequences = 1;  // these two are the command's to set, as in a Workload
  int64_t snapshots = 0;
  bool takes_fewer_sequences = false;  // where more would cost context or experts

  void declare(Flags& flags);
  int thread_count() const;
  Plan plan(const Gguf& file) const;  // its notes go to standard error
};

struct LoadedEngine {
  explicit LoadedEngine(const ModelOptions& options);

  Gguf file;
  Plan plan;
  std::unique_ptr<LivePlacement> placement;
  Model model;
  Engine engine;
};

}  // namespace lockstep
