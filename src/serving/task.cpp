#include "serving/task.h"

#include "base/error.h"
#include "base/finite.h"

namespace lockstep {
namespace {

// A sequence keeps no more snapshots than this, and each pause costs a pass.
constexpr size_t kMostPauses = 6;
constexpr size_t kMostReplySnapshots = 3;

}  // namespace

Task::Task(const Engine& engine, const Tokenizer& tokenizer, GenerationRequest request,
           std::shared_ptr<EventChannel> channel)
    : engine_(engine),
      tokenizer_(tokenizer),
      request_(std::move(request)),
      channel_(std::move(channel)),
      reply_(request_, tokenizer, engine.options().context_tokens),
      tokens_(request_.prompt),
      sequence_(engine.new_sequence()),
      usage_{.prompt_tokens = std::ssize(tokens_)} {
  if (tokens_.empty()) fail("the prompt is empty");
  engine.check({&sequence_, tokens_});
}

void Task::start(const Resumption& from) {
  sequence_ = from.sequence();
  started_ = true;
  for (const int64_t position :
       std::set<int64_t, std::greater<>>(request_.snapshot_positions.begin(), request_.snapshot_positions.end())) {
    if (position > from.cached()) add_pause(position);
  }
  // Where two prompts have parted, a third is likely to.
  if (sequence_.size() - from.cached() >= kWorthSharing) add_pause(sequence_.size());
  usage_.cached_tokens = job().position();
  report_progress(usage_.cached_tokens);
}

void Task::add_pause(int64_t position) {
  if (position < sequence_.size() || pauses_.size() == kMostPauses) return;
  // A snapshot serves the positions in its rollback reserve too.
  const auto next = pauses_.lower_bound(position);
  if ((next == pauses_.end() ? usage_.prompt_tokens : *next) - position <= kRollbackReserve) return;
  if (next == pauses_.begin()) job_.reset();
  pauses_.insert(position);
}

bool Task::will_read_for(std::span<const Token> prefix) {
  if (!is_reading() || is_foreign(sequence_)) return false;
  const int64_t shared = common_length(request_.prompt, prefix);
  if (shared - usage_.cached_tokens < kWorthSharing || job().position() >= shared) return false;
  if (std::ranges::any_of(sequence_.specs(), &StreamSpec::is_tail)) add_pause(shared);
  return true;
}

Job& Task::job() {
  while (!job_) {
    const int64_t end = pauses_.empty() ? std::ssize(tokens_) : *pauses_.begin();
    job_ = engine_.begin({&sequence_, tokens().first(end).subspan(sequence_.size()), pauses_.empty() ? 1 : 0});
    if (job_->remaining() > 0) break;
    job_.reset();
    pauses_.erase(pauses_.begin());
  }
  return *job_;
}

Task::Reached Task::advance() {
  advanced_ = true;
  const bool was_reading = is_reading();
  if (was_reading) report_progress(job_->position());
  if (job_->remaining() > 0) return was_reading ? Reached::Chunk : Reached::Nothing;
  job_.reset();
  if (was_reading) {
    sequence_.snapshot();
  } else {
    snapshot_at_markup();
  }
  if (!pauses_.empty()) {
    pauses_.erase(pauses_.begin());
    return Reached::Pause;
  }
  if (!all_finite(logits_)) return Reached::BadLogits;
  draw();
  return was_reading ? Reached::Pause : Reached::Nothing;
}

// A client that writes a tool call anew parts from the reply soon after the markup that ends the reasoning or opens the
// call. A snapshot there saves replaying the reasoning.
void Task::snapshot_at_markup() {
  if (!tokenizer_.is_markup(tokens_.back()) || reply_snapshots_.size() == kMostReplySnapshots) return;
  const int64_t last = reply_snapshots_.empty() ? usage_.prompt_tokens : reply_snapshots_.back();
  if (sequence_.size() - last < kWorthSharing) return;
  sequence_.snapshot();
  reply_snapshots_.push_back(sequence_.size());
}

void Task::report_progress(int64_t done) {
  usage_.prompt_seconds = clock_.seconds();
  channel_->send(PromptProgress{usage_.prompt_tokens, usage_.cached_tokens, std::max(done, usage_.cached_tokens),
                                usage_.prompt_seconds});
}

void Task::draw() {
  std::optional<GeneratedToken> drawn = reply_.draw(logits_, tokens_);
  usage_.generated_tokens = reply_.generated();
  usage_.generation_seconds = clock_.seconds() - usage_.prompt_seconds;
  if (drawn) {
    tokens_.push_back(drawn->token);
    channel_->send(std::move(*drawn));
  }
  if (!reply_.ended()) return;
  Finished finished = reply_.finish();
  finished.usage = usage_;
  finished.slot = slot;
  outcome = std::move(finished);
}

}  // namespace lockstep
