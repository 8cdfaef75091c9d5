#pragma once

#include <functional>
#include <span>

#include "model/model.h"
#include "state/schedule.h"

namespace lockstep {

constexpr int64_t kDefaultContextLimit = 32768;
// Bounds the replay after a cut into a long prompt.
constexpr int64_t kSnapshotInterval = 2048;

struct EngineOptions {
  int64_t chunk_tokens = 2048;  // the most in one pass, over all sequences
  int64_t context_tokens = 0;   // the longest sequence; 0 for the model's own length, up to 32,768
};

// Tokens to add to a sequence. With none, and no logit rows, it only makes the sequence's tails whole.
struct Request {
  Sequence* sequence;
  std::span<const Token> tokens;
  int64_t logit_rows = 1;  // for this many of the last tokens
  int64_t drafted = 0;     // this many of the last may be cut off again, and leave the rollback reserve whole
};

// One request on its way through the passes. Between two of them the sequence is sound, and may be forked, or the job
// dropped. The request's tokens must outlive it.
class Job {
 public:
  // The first position that no pass has seen. It lies inside the sequence while tails are being replayed.
  int64_t position() const { return next_; }
  int64_t remaining() const { return end_ - next_; }

 private:
  friend class Engine;
  Job(const Request& request, int layers);

  Request request_;
  int64_t start_;  // the sequence's size before
  int64_t end_;
  Schedule schedule_;
  int64_t next_;
};

// A job's part in one pass.
struct Share {
  Job* job;
  int64_t tokens;
};

// Evaluates sequences. A position's logits depend on the tokens up to it and on nothing else. One thread at a time.
class Engine {
 public:
  // These get host memory that lasts for the call. One request's positions come in ascending order. Without a
  // sink, the logit rows go through every layer but not through the output matrix.
  using LogitsSink = std::function<void(int request, int64_t position, std::span<const float> logits)>;
  // Sees the residual after each layer, for the positions that the layer computes.
  using LayerObserver = std::function<void(int request, int64_t position, int layer, std::span<const float> residual)>;
  // Asked before each pass. After a stop the sequences are sound, and hold the tokens that they have reached.
  using StopCheck = std::function<bool()>;

  Engine(const Model& model, EngineOptions options);

  const Model& model() const { return model_; }
  const EngineOptions& options() const { return options_; }
  Sequence new_sequence() const { return Sequence(model_.streams()); }

  // Runs the requests, each for another sequence, in shared batches. If it throws, as it does for a logit that is not
  // finite, every sequence has the tokens that it had before.
  void evaluate(std::span<const Request> requests, const LogitsSink& sink, const LayerObserver& observer = {},
                const StopCheck& should_stop = {}) const;

  // The logits after the last of `tokens`, or none if it was stopped.
  std::vector<float> next_logits(Sequence& sequence, std::span<const Token> tokens,
                                 const StopCheck& should_stop = {}) const;

  // Replays what the sequence's tails lack, if anything.
  void complete_tails(Sequence& sequence) const;

  // An Error if the request does not fit the context or the vocabulary. Any thread may ask.
  void check(const Request& request) const;

  // evaluate() in steps, for a caller whose requests come and go.
  Job begin(const Request& request) const;
  // One pass. The sink's and the observer's `request` is an index into `shares`, and logits come unchecked. If it
  // throws, each sequence has the tokens that it had before the pass, and needs a new job.
  void step(std::span<const Share> shares, const LogitsSink& sink, const LayerObserver& observer = {}) const;
  // step() for as many of the jobs' tokens as fill a chunk, in their order. Returns how many: 0 once all are done.
  // `request` is an index into `jobs`.
  int64_t run_pass(std::span<Job> jobs, const LogitsSink& sink, const LayerObserver& observer = {}) const;

  // Where the layers are divided among several processes, a pass keeps only one of them busy at a time.
  int processes() const;
  // So sequences that generate go in one group for each process, one group behind the other. This many make one.
  int64_t group_size(int64_t sequences) const;
  // step() that does not wait for them. A copy of `sink` gets the logits, in any later call that evaluates.
  void launch(std::span<const Share> shares, const LogitsSink& sink) const;
  // Waits for the logits of the oldest launch that still owes any. Returns false if none does.
  bool land() const;
  // Throws the Error for tokens whose last logits are not finite. Naming the layer takes a fresh run of them all.
  [[noreturn]] void explain_non_finite(std::span<const Token> tokens, const StopCheck& should_stop = {}) const;

 private:
  void run_shares(std::span<const Share> shares, const LogitsSink& sink, const LayerObserver& observer,
                  bool waits) const;

  const Model& model_;
  EngineOptions options_;
};

}  // namespace lockstep
