#pragma once

#include "verify/subject.h"

namespace lockstep {

// Takes a sequence that holds a prefix of a reference's tokens on to `end` of them.
struct Feed {
  static constexpr int64_t kAllRows = INT64_MAX;

  Sequence* sequence;
  const Reference* text;
  int64_t end;
  int64_t logit_rows = kAllRows;
};

// One run of one case. All that it evaluates is compared with a reference, bit for bit, and any difference is an Error
// that names the first position and layer.
class Trial {
 public:
  // Only a traced trial looks at the layers; any other sees the logits alone.
  Trial(Subject& subject, bool traced) : subject(subject), traced_(traced) {}

  const Reference& prompt() const { return subject.reference(subject.synthetic(0, subject.prompt_length())); }
  const Reference& long_text() const { return subject.reference(subject.synthetic(0, subject.long_length())); }
  // The first `kept` tokens of the prompt, then `count` of text number `text`.
  const Reference& branch(int64_t kept, int text, int64_t count) const;

  Sequence empty() const { return subject.engine().new_sequence(); }
  // A new sequence with the first `end` tokens, evaluated as a served prompt is.
  Sequence read(const Reference& text, int64_t end) const;

  // In shared batches of at most `chunk` tokens.
  void feed(const std::vector<Feed>& feeds, int64_t chunk = INT64_MAX) const;
  void feed(Sequence& sequence, const Reference& text, int64_t end) const { feed({{&sequence, &text, end}}); }
  void feed_singly(Sequence& sequence, const Reference& text, int64_t end) const;
  // Tokens that are only there to be cut off, or to disturb. They are not compared.
  void feed_noise(Sequence& sequence, int64_t count) const;

  StateBytes save(Sequence& sequence) const { return subject.store().save(sequence); }
  Sequence restore(const StateBytes& bytes) const { return subject.store().restore(bytes); }
  void expect_state(Sequence& sequence, const StateBytes& expected) const;

  Subject& subject;

 private:
  bool traced_;
};

// An Error with the complaint unless it holds.
void expect(bool holds, std::string_view complaint);
// An Error unless `restore` throws one.
void expect_refusal(std::string_view what, const std::function<void()>& restore);

}  // namespace lockstep
