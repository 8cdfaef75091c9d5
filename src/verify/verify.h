#pragma once

#include <functional>
#include <optional>
#include <string>

#include "engine/engine.h"

namespace lockstep {

constexpr int64_t kLongestText = 4500;  // tokens

// How the user runs a model.
struct VerifySetup {
  const Gguf* file;
  // Called again for another thread count, once the earlier placement is gone.
  std::function<std::unique_ptr<Placement>(int threads)> place;
  int threads;
  CacheTypes cache_types;
  EngineOptions engine;  // no pass is larger than its chunk, and the long cases stay within its context
};

struct CaseResult {
  std::string_view name;
  std::optional<std::string> failure;
};

// Runs every case, and reports each as it ends. A model that cannot be loaded is an Error.
void verify(const VerifySetup& setup, const std::function<void(const CaseResult&)>& report);

}  // namespace lockstep
