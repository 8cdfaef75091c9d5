#include "engine/continuation.h"

#include "base/finite.h"
#include "base/stopwatch.h"

namespace lockstep {

Continuation::Continuation(const Engine& engine, std::vector<Token> text, const DraftOptions& options)
    : engine_(engine),
      options_(options),
      drafter_(options.make_drafter()),
      text_(std::move(text)),
      prompt_size_(std::ssize(text_)) {}

// Nothing says whether the sampling is the same, so the chances follow Laplace's rule of succession.
std::vector<Guess> Continuation::guess_from_earlier(int64_t most) const {
  const std::span reply = std::span(text_).subspan(prompt_size_);
  std::vector<Guess> guesses;
  if (!std::ranges::starts_with(earlier_reply_, reply)) return guesses;
  for (size_t i = reply.size(); i < earlier_reply_.size() && std::ssize(guesses) < most; ++i)
    guesses.push_back({earlier_reply_[i], 1 - 1 / (static_cast<double>(i) + 2)});
  return guesses;
}

std::vector<Guess> Continuation::guess(int64_t wanted) {
  const int64_t size = std::ssize(text_);
  // The engine takes a snapshot after the pass that reaches an interval's end, so that pass has no draft.
  const int64_t end = std::min(round_up(size, kSnapshotInterval), engine_.options().context_tokens);
  const int64_t most =
      std::min({options_.most_tokens, kMostDraftedTokens, end - size - 1, wanted < 0 ? INT64_MAX : wanted - 1});
  if (most <= 0) return {};
  std::vector<Guess> guesses = guess_from_earlier(most);
  return guesses.empty() ? drafter_->draft(text_, most) : guesses;
}

Request Continuation::request(Sequence& sequence, std::span<const Guess> draft) {
  fed_from_ = sequence.size();
  kept_end_ = draft_from_ = std::ssize(text_);
  fed_.assign(text_.begin() + fed_from_, text_.end());
  for (const Guess& guess : draft) fed_.push_back(guess.token);
  return {&sequence, fed_, 1 + std::ssize(draft), std::ssize(draft)};
}

bool Continuation::takes_row(int64_t position) {
  if (position + 1 != std::ssize(text_) || fed_[position - fed_from_] != text_.back()) return false;
  kept_end_ = position + 1;
  return true;
}

void Continuation::settle(Sequence& sequence) {
  if (sequence.size() == draft_from_) return;
  counts_.drafted += sequence.size() - draft_from_;
  counts_.accepted += kept_end_ - draft_from_;
  sequence.cut(kept_end_);
  for (int layer = 0; layer < engine_.model().layers(); ++layer) sequence.trim_tails(layer, kept_end_);
}

void Continuation::generate(Sequence& sequence, int64_t wanted, const Draw& draw) {
  DraftPolicy policy(options_);
  const int64_t start = std::ssize(text_);
  for (bool goes_on = true; goes_on;) {
    std::vector<Guess> draft = guess(wanted < 0 ? wanted : wanted - (std::ssize(text_) - start));
    draft.resize(policy.choose({&draft, 1}, engine_.options().chunk_tokens - 1)[0]);
    Job job = engine_.begin(request(sequence, draft));
    bool is_finite = true;
    const auto sink = [&](int, int64_t position, std::span<const float> logits) {
      if (!goes_on || !takes_row(position)) return;
      is_finite = all_finite(logits);
      goes_on = is_finite && draw(logits);
    };
    const Stopwatch clock;
    while (job.remaining() > 0) engine_.run_pass({&job, 1}, sink);
    policy.record(1, std::ssize(draft), clock.seconds());
    settle(sequence);
    if (!is_finite) engine_.explain_non_finite(text_);
  }
}

}  // namespace lockstep
