#pragma once

#include <set>

#include "base/stopwatch.h"
#include "engine/continuation.h"
#include "serving/event_channel.h"
#include "serving/reply.h"
#include "serving/resumption.h"

namespace lockstep {

// A stretch of tokens from this length on is worth a pause or a wait, if that saves reading it twice.
constexpr int64_t kWorthSharing = 128;

// One request, from the queue to its last event. Its prompt is read in jobs that end at its pauses, where the tails are
// whole and a snapshot is taken. Each generated token, with its draft, is one more job.
class Task {
 public:
  // A bad request is an Error. Uses only the engine's settings, so any thread may make one.
  Task(const Engine& engine, const Tokenizer& tokenizer, GenerationRequest request, const DraftOptions& drafting,
       std::shared_ptr<EventChannel> channel);
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  const GenerationRequest& request() const { return request_; }
  // The prompt but for its last token, whose logits are needed.
  std::span<const Token> reusable() const { return std::span(request_.prompt).first(request_.prompt.size() - 1); }
  std::span<const Token> tokens() const { return text_.tokens(); }
  const Sequence& sequence() const { return sequence_; }
  const Usage& usage() const { return usage_; }
  EventChannel& channel() const { return *channel_; }

  // Its time counts from here, the search of the cache included.
  void start_clock() { clock_ = {}; }
  void start(const Resumption& from);
  void expect(std::span<const Token> earlier_reply) { text_.expect(earlier_reply); }
  bool has_started() const { return started_; }
  bool has_advanced() const { return advanced_; }
  bool is_reading() const { return started_ && reply_.generated() == 0; }
  // Whether another prompt should wait for this one to read what they share. If so, its tails are kept there.
  bool will_read_for(std::span<const Token> prefix);

  // The job in hand, which has tokens left.
  Job& job();
  // Whether that job is one generated token, with nothing to replay.
  bool is_generating() { return !is_reading() && job().remaining() == 1; }
  // After a pass that threw.
  void drop_job() { job_.reset(); }
  // While it is generating: what may follow that token, and a job with the first of those guesses.
  std::vector<Guess> guess();
  void draft(std::span<const Guess> guesses) { job_ = engine_.begin(text_.request(sequence_, guesses)); }
  // A draft's tokens are drawn as their rows come, so that none has to be kept.
  void take_logits(int64_t position, std::span<const float> logits);

  enum class Reached { Nothing, Chunk, Pause, BadLogits };
  // After a pass that it had a share in: reports progress, and draws the first token. A prompt's end is a pause.
  Reached advance();

  // The last event, once there is one.
  std::optional<GenerationEvent> outcome;
  int slot = 0;

 private:
  void add_pause(int64_t position);
  bool wants_snapshot(Token last, int64_t size) const;
  Reached advance_prompt();
  void advance_reply();
  void report_progress(int64_t done);
  void draw(std::span<const float> logits);

  const Engine& engine_;
  const Tokenizer& tokenizer_;
  GenerationRequest request_;
  std::shared_ptr<EventChannel> channel_;
  Reply reply_;
  Continuation text_;  // the prompt, then the reply
  Sequence sequence_;
  std::set<int64_t> pauses_;  // those ahead
  std::vector<int64_t> reply_snapshots_;
  std::optional<Job> job_;
  std::vector<float> prompt_logits_;
  Usage usage_;
  Stopwatch clock_;
  bool started_ = false;
  bool advanced_ = false;
  bool has_bad_logits_ = false;
};

}  // namespace lockstep
