#include "verify/cases.h"

namespace lockstep::cases {
namespace {

constexpr int64_t kRollbackBatch = 9;
constexpr int64_t kRolledBack = 3;

void roll_back_after(Trial& trial, int64_t start) {
  const Reference& prompt = trial.prompt();
  const int64_t end = start + kRollbackBatch;
  Sequence original = trial.read(prompt, start);
  Sequence overwritten = original;
  trial.feed({{&original, &prompt, end, 1}});
  original.cut(end - kRolledBack);
  const StateBytes saved = trial.save(original);
  Sequence restored = trial.restore(saved);

  trial.feed_noise(overwritten, kRollbackBatch);
  overwritten.cut(end - kRolledBack);
  overwritten = trial.restore(saved);
  for (Sequence* sequence : {&original, &restored, &overwritten}) trial.feed_singly(*sequence, prompt, end);

  restored.cut(start);  // before the rows that it was given
  trial.feed(restored, prompt, end);
}

}  // namespace

void rollback(Trial& trial) {
  roll_back_after(trial, 0);
  roll_back_after(trial, trial.prompt().size() - kRollbackBatch);
}

void replay(Trial& trial) {
  constexpr int64_t kChunk = 16;
  // The long batch crosses the end of the first window.
  const int64_t kept = std::max<int64_t>(17, trial.prompt().size() - 60);
  const int64_t end = kept + 40;
  const std::array texts = {&trial.branch(0, 1, end + 4), &trial.branch(0, 2, end + 4)};
  std::array rolled = {trial.read(*texts[0], kept - 1), trial.read(*texts[1], kept - 1)};
  std::array plain = rolled;
  for (int i = 0; i < 2; ++i) {
    trial.feed(rolled[i], *texts[i], kept + 3);
    rolled[i].cut(kept);
    trial.feed(plain[i], *texts[i], kept);
  }
  Sequence deeper = rolled[0];
  deeper.cut(kept - 1);
  trial.feed(deeper, *texts[0], kept + 1);

  for (auto* pair : {&rolled, &plain}) trial.feed({{&(*pair)[0], texts[0], end}, {&(*pair)[1], texts[1], end}}, kChunk);
  for (int i = 0; i < 2; ++i) {
    const StateBytes given = trial.save(rolled[i]);
    trial.expect_state(plain[i], given);
    plain[i] = trial.restore(given);
    trial.expect_state(plain[i], given);
    rolled[i] = trial.restore(trial.save(plain[i]));
  }
  trial.feed_noise(plain[0], 4);
  trial.feed_singly(plain[1], *texts[1], end + 4);
  trial.feed_singly(rolled[1], *texts[1], end + 4);
}

void shared(Trial& trial) {
  constexpr int64_t kChunk = 64;
  constexpr int64_t kSteps = 32;
  const int64_t fork_at = std::max<int64_t>(trial.prompt().size(), 130);  // inside a page, which must be copied
  const Reference& left = trial.branch(fork_at, 1, kSteps);
  const Reference& right = trial.branch(fork_at, 2, kSteps);
  Sequence original = trial.empty();
  trial.feed({{&original, &left, fork_at, 1}}, kChunk);
  const int64_t pages = trial.subject.pages().pages_made();
  Sequence fork = original;
  expect(trial.subject.pages().pages_made() == pages, "a fork copied rows");

  for (int64_t end = fork_at + 1; end <= left.size(); ++end)
    trial.feed({{&original, &left, end}, {&fork, &right, end}});
  trial.expect_state(original, left.state);
  trial.expect_state(fork, right.state);
}

void chunking(Trial& trial) {
  const Reference& text = trial.long_text();
  // The chunks grow towards the middle and shrink again, so that small ones meet both short and long histories.
  Sequence sequence = trial.empty();
  for (int64_t chunk = 1; sequence.size() < text.size(); chunk += chunk / 2 + 1) {
    const int64_t half_of_the_rest = ceil_div(text.size() - sequence.size(), 2);
    trial.feed(sequence, text, sequence.size() + std::min(chunk, half_of_the_rest));
    chunk = std::min(chunk, text.size());
  }
  trial.expect_state(sequence, text.state);

  Sequence served = trial.empty();
  trial.feed({{&served, &text, text.size(), 1}}, text.size() / 3 + 1);
  trial.expect_state(served, text.state);
}

// A conversation that keeps going astray, and each time is cut back to the part that it shares with the text.
void prefix_reuse(Trial& trial) {
  struct Detour {
    int64_t tokens;
    bool after_snapshot = false;
    bool through_bytes = false;
  };
  const Reference& text = trial.long_text();
  const int64_t past_tails = trial.prompt().size();
  const std::array<Detour, 5> detours = {{{5, false, true}, {past_tails, true}, {1}, {past_tails}, {kRollbackReserve}}};

  Sequence sequence = trial.empty();
  int64_t turns_left = std::ssize(detours);
  for (const Detour& detour : detours) {
    const int64_t shared_end = sequence.size() + (text.size() - 3 - sequence.size()) / turns_left--;
    trial.feed({{&sequence, &text, shared_end - 2, 1}});
    if (detour.after_snapshot) sequence.snapshot();
    trial.feed(sequence, text, shared_end);
    trial.feed_noise(sequence, detour.tokens);
    if (detour.through_bytes) sequence = trial.restore(trial.save(sequence));
    sequence.cut_to_prefix_of(std::span(text.tokens).first(shared_end + 1));
    expect(sequence.size() == shared_end, "the reused prefix is not the longest common one");
    trial.feed(sequence, text, shared_end + 2);
  }
  trial.feed(sequence, text, text.size());
  trial.expect_state(sequence, text.state);
}

void threads(Trial& trial) {
  const Reference& text = trial.long_text();
  const int usual = trial.subject.setup().threads;
  trial.subject.reload(usual > 2 ? usual - 1 : usual + 1, trial.subject.setup().cache_types);
  Sequence sequence = trial.empty();
  trial.feed(sequence, text, text.size() - 4);
  trial.feed_singly(sequence, text, text.size());
  trial.expect_state(sequence, text.state);
}

}  // namespace lockstep::cases
