#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "chat/chat_format.h"
#include "constraint/constraint.h"
#include "serving/scheduler.h"

namespace lockstep::api {

// What a request gets where it says nothing.
struct RequestDefaults {
  SamplingOptions sampling;
  int64_t seed = -1;         // -1 for a new one each time
  int64_t most_tokens = -1;  // -1 for as many as fit the context
  bool ignore_end = false;
  std::optional<bool> thinking;
  std::string effort;
};

struct ServiceOptions {
  RequestDefaults defaults;
  double keep_alive_seconds = 10;
  std::filesystem::path slot_directory;  // empty if slots cannot be saved
};

struct ModelFacts {
  std::string name;
  int64_t context_tokens = 0;
  std::string placement;                            // as `lockstep plan --json` prints it
  std::function<void()> require_unchanged = [] {};  // an Error if the model's file has changed
};

// A loaded model, as the APIs see it. Any number of threads may use it at once.
struct Service {
  ServiceOptions options;
  ModelFacts model;
  const Tokenizer& tokenizer;
  std::optional<ChatFormat> chat_format;
  MaskVocabulary mask_vocabulary;
  Scheduler& scheduler;
};

}  // namespace lockstep::api
