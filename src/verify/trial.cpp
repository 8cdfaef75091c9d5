#include "verify/trial.h"

#include "base/error.h"
#include "state/checksum.h"

namespace lockstep {
namespace {

// The earliest position at which something differs, and there the lowest layer.
class FirstDifference {
 public:
  void note(int64_t position, int layer) { place_ = std::min(place_, std::pair(position, layer)); }

  void fail_if_any(std::string_view what, int layers) const {
    const auto [position, layer] = place_;
    if (position == INT64_MAX) return;
    if (layer == layers) fail("{} first differ at position {}, in the output layer", what, position);
    fail("{} first differ at position {}, layer {}", what, position, layer);
  }

 private:
  std::pair<int64_t, int> place_{INT64_MAX, 0};
};

}  // namespace

const Reference& Trial::branch(int64_t kept, int text, int64_t count) const {
  return subject.reference(subject.synthetic(text, count, subject.synthetic(0, kept)));
}

Sequence Trial::read(const Reference& text, int64_t end) const {
  Sequence sequence = empty();
  feed({{&sequence, &text, end, 1}});
  return sequence;
}

void Trial::feed(const std::vector<Feed>& feeds, int64_t chunk) const {
  std::vector<Request> requests;
  int64_t rows_owed = 0;
  for (const Feed& feed : feeds) {
    const int64_t held = feed.sequence->size();
    assert(held <= feed.end && feed.end <= feed.text->size());
    expect(std::ranges::equal(feed.sequence->tokens(), std::span(feed.text->tokens).first(held)),
           "a sequence holds other tokens than it was given");
    const std::span tokens = std::span(feed.text->tokens).subspan(held, feed.end - held);
    requests.push_back({feed.sequence, tokens, std::min(feed.logit_rows, std::ssize(tokens))});
    rows_owed += requests.back().logit_rows;
  }

  const int layers = subject.model().layers();
  FirstDifference difference;
  const auto compare = [&](int request, int64_t position, int layer, std::span<const float> values) {
    const uint64_t expected = feeds[request].text->checksums[position * (layers + 1) + layer];
    if (checksum_of(std::as_bytes(values)) != expected) difference.note(position, layer);
  };
  const auto compare_logits = [&](int request, int64_t position, std::span<const float> logits) {
    compare(request, position, layers, logits);
    --rows_owed;
  };
  EngineOptions options = subject.engine().options();
  options.chunk_tokens = std::min(options.chunk_tokens, chunk);
  try {
    Engine(subject.model(), options)
        .evaluate(requests, compare_logits, traced_ ? Engine::LayerObserver(compare) : nullptr);
  } catch (const Error&) {
    difference.fail_if_any("the results", layers);  // it is nearer the cause than a logit that is not finite
    throw;
  }
  difference.fail_if_any("the results", layers);
  expect(rows_owed == 0, "the number of logit rows is not the one asked for");
}

void Trial::feed_singly(Sequence& sequence, const Reference& text, int64_t end) const {
  while (sequence.size() < end) feed(sequence, text, sequence.size() + 1);
}

void Trial::feed_noise(Sequence& sequence, int64_t count) const {
  constexpr int kNoiseText = -1;
  subject.engine().next_logits(sequence, subject.synthetic(kNoiseText, count));
}

void Trial::expect_state(Sequence& sequence, const StateBytes& expected) const {
  const StateBytes got = save(sequence);
  if (got == expected) return;
  if (got.size() != expected.size()) fail("a saved state has {} bytes in place of {}", got.size(), expected.size());

  const StateLayout layout(sequence.specs(), sequence.size());
  FirstDifference difference;
  for (size_t i = 0; i < layout.streams.size(); ++i) {
    const StreamSpec& spec = sequence.specs()[i];
    const auto [first, end, offset] = layout.streams[i];
    const std::span rows = std::span(got).subspan(offset, (end - first) * spec.row_size());
    const auto differing = std::ranges::mismatch(rows, std::span(expected).subspan(offset)).in1;
    if (differing == rows.end()) continue;
    const int64_t row = first + (differing - rows.begin()) / spec.row_size();
    difference.note(spec.is_tail() ? row : (row + 1) * spec.group - 1, spec.layer);
  }
  difference.fail_if_any("the saved rows", subject.model().layers());
  fail("two saved states have equal rows, but other tokens or headers");
}

void expect(bool holds, std::string_view complaint) {
  if (!holds) fail("{}", complaint);
}

void expect_refusal(std::string_view what, const std::function<void()>& restore) {
  try {
    restore();
  } catch (const Error&) {
    return;
  }
  fail("{} was not refused", what);
}

}  // namespace lockstep
