#include "serving/task.h"

#include <utility>

#include "base/error.h"
#include "base/finite.h"

namespace lockstep {
namespace {

// A sequence keeps no more snapshots than this, and each pause costs a pass.
constexpr size_t kMostPauses = 6;
constexpr size_t kMostReplySnapshots = 3;

}  // namespace

Task::Task(const Engine& engine, const Tokenizer& tokenizer, GenerationRequest request, const DraftOptions& drafting,
           std::shared_ptr<EventChannel> channel)
    : engine_(engine),
      tokenizer_(tokenizer),
      request_(std::move(request)),
      channel_(std::move(channel)),
      reply_(request_, tokenizer, engine.options().context_tokens),
      text_(engine, request_.prompt, drafting),
      sequence_(engine.new_sequence()),
      usage_{.prompt_tokens = std::ssize(tokens())} {
  if (tokens().empty()) fail("the prompt is empty");
  engine.check({&sequence_, tokens()});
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
  if (!job_ && !is_reading()) draft({});
  while (!job_) {
    const int64_t end = pauses_.empty() ? std::ssize(tokens()) : *pauses_.begin();
    job_ = engine_.begin({&sequence_, tokens().first(end).subspan(sequence_.size()), pauses_.empty() ? 1 : 0});
    if (job_->remaining() > 0) break;
    job_.reset();
    pauses_.erase(pauses_.begin());
  }
  return *job_;
}

// A snapshot is taken between passes, so a draft ends at a token that wants one.
std::vector<Guess> Task::guess() {
  std::vector<Guess> guesses = text_.guess(reply_.wanted());
  int64_t kept = 0;
  for (Token last = tokens().back(); kept < std::ssize(guesses); last = guesses[kept++].token) {
    if (wants_snapshot(last, std::ssize(tokens()) + kept)) break;
  }
  guesses.resize(kept);
  return guesses;
}

void Task::take_logits(int64_t position, std::span<const float> logits) {
  if (is_reading()) {
    prompt_logits_.assign(logits.begin(), logits.end());
  } else if (!outcome && !reply_.ended() && text_.takes_row(position)) {
    draw(logits);
  }
}

Task::Reached Task::advance() {
  advanced_ = true;
  Reached reached = Reached::Nothing;
  if (is_reading()) {
    reached = advance_prompt();
  } else if (job_->remaining() == 0) {
    advance_reply();
  }
  if (has_bad_logits_) return Reached::BadLogits;
  if (!job_ && reply_.ended()) {
    Finished finished = reply_.finish();
    finished.usage = usage_;
    finished.slot = slot;
    outcome = std::move(finished);
  }
  return reached;
}

Task::Reached Task::advance_prompt() {
  report_progress(job_->position());
  if (job_->remaining() > 0) return Reached::Chunk;
  job_.reset();
  sequence_.snapshot();
  if (pauses_.empty()) {
    draw(std::exchange(prompt_logits_, {}));
  } else {
    pauses_.erase(pauses_.begin());
  }
  return Reached::Pause;
}

void Task::advance_reply() {
  job_.reset();
  text_.settle(sequence_);
  usage_.drafted_tokens = text_.counts().drafted;
  usage_.accepted_tokens = text_.counts().accepted;
  if (!wants_snapshot(sequence_.tokens().back(), sequence_.size())) return;
  sequence_.snapshot();
  reply_snapshots_.push_back(sequence_.size());
}

// A client that writes a tool call anew parts from the reply soon after the markup that ends the reasoning or opens the
// call. A snapshot there saves replaying the reasoning.
bool Task::wants_snapshot(Token last, int64_t size) const {
  const int64_t previous = reply_snapshots_.empty() ? usage_.prompt_tokens : reply_snapshots_.back();
  return reply_snapshots_.size() < kMostReplySnapshots && size - previous >= kWorthSharing &&
         last < tokenizer_.size() && tokenizer_.is_markup(last);
}

void Task::report_progress(int64_t done) {
  usage_.prompt_seconds = clock_.seconds();
  channel_->send(PromptProgress{usage_.prompt_tokens, usage_.cached_tokens, std::max(done, usage_.cached_tokens),
                                usage_.prompt_seconds});
}

void Task::draw(std::span<const float> logits) {
  has_bad_logits_ = !all_finite(logits);
  if (has_bad_logits_) return;
  std::optional<GeneratedToken> drawn = reply_.draw(logits, tokens());
  usage_.generated_tokens = reply_.generated();
  usage_.generation_seconds = clock_.seconds() - usage_.prompt_seconds;
  if (!drawn) return;
  text_.add(drawn->token);
  channel_->send(std::move(*drawn));
}

}  // namespace lockstep
