#pragma once

#include <mutex>

#include "capi/boundary.h"
#include "engine/state_store.h"
#include "planner/planned_engine.h"
#include "sampling/sampler.h"
#include "text/tokenizer.h"

namespace lockstep::capi {

// What a model's handle and its sequences own together.
class SharedModel {
 public:
  SharedModel(const std::filesystem::path& path, const PlanOptions& options);

  // Hold this while using the engine or the store, and while changing, copying or destroying a sequence.
  [[nodiscard]] std::unique_lock<std::mutex> take_turn() { return std::unique_lock(mutex_); }
  const Engine& engine() const { return loaded_.engine; }
  const StateStore& store();

  const std::string& notes() const { return notes_; }
  const SamplingOptions& sampling() const { return sampling_; }
  size_t vocabulary_size() const { return loaded_.model.vocabulary_size(); }
  size_t context_tokens() const { return engine().options().context_tokens; }
  // Many models pad their vocabulary with rows that no text has.
  size_t drawable_tokens() const;
  const Tokenizer& tokenizer() const;  // an Error if the file has none that works
  bool ends_text(Token token) const;

 private:
  auto note_taker() {
    return [this](const std::string& note) { notes_ += note + "\n"; };
  }

  std::mutex mutex_;
  std::string notes_;
  PlannedEngine loaded_;
  SamplingOptions sampling_;
  std::optional<StateStore> store_;  // made on first use, since that reads from every tensor
  std::optional<Tokenizer> tokenizer_;
  std::string why_no_tokenizer_;
};

}  // namespace lockstep::capi

struct lockstep_model {
  std::shared_ptr<lockstep::capi::SharedModel> shared;
};

struct lockstep_sequence {
  std::shared_ptr<lockstep::capi::SharedModel> model;
  lockstep::Sequence state;
  std::vector<float> logits;  // of the last token; empty if they are not known
};
