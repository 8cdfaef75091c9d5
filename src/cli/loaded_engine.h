#pragma once

#include "cli/model_choice.h"
#include "engine/engine.h"

namespace lockstep {

// The flags of every command that loads a model.
struct ModelOptions {
  ModelChoice choice;
  int64_t threads = 0;  // 0 or -1 for one on each core
  int64_t context_tokens = 0;
  int64_t batch_tokens = 0;  // 0 if not given, as is the next
  int64_t micro_batch_tokens = 0;
  CacheTypes cache_types;

  void declare(Flags& flags);
  int thread_count() const;
  EngineOptions engine_options() const;
};

// The one place where flags become devices.
std::unique_ptr<Placement> make_placement(const ModelOptions& options, const Gguf& file);

struct LoadedEngine {
  explicit LoadedEngine(const ModelOptions& options);

  Gguf file;
  std::unique_ptr<Placement> placement;
  Model model;
  Engine engine;
};

}  // namespace lockstep
