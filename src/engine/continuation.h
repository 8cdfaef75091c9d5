#pragma once

#include "engine/draft_policy.h"
#include "engine/engine.h"

namespace lockstep {

struct DraftCounts {
  int64_t drafted = 0;
  int64_t accepted = 0;
};

// A text that is being generated. A pass takes its last token and a draft of the next ones. Tokens are then drawn from
// the rows of logits as ever, for as long as they equal the draft, so a draft only decides how many rows are of use.
class Continuation {
 public:
  Continuation(const Engine& engine, std::vector<Token> text, const DraftOptions& options);

  std::span<const Token> tokens() const { return text_; }
  DraftCounts counts() const { return counts_; }
  void add(Token drawn) { text_.push_back(drawn); }
  // An earlier reply to the same prompt, as when a client retries. It is the draft for as long as the two agree.
  void expect(std::span<const Token> reply) { earlier_reply_.assign_range(reply); }

  // What may follow, if no more than `wanted` further tokens will be drawn; -1 for no limit.
  std::vector<Guess> guess(int64_t wanted);
  // For the tokens that the sequence lacks, and then the draft. It lasts until the next one.
  Request request(Sequence& sequence, std::span<const Guess> draft);
  // For each row of that request while tokens are wanted: whether to draw the next one from it.
  bool takes_row(int64_t position);
  // After that request, leaves the sequence as if each row that was taken had had a pass of its own.
  void settle(Sequence& sequence);

  // Gets finite logits that follow tokens(), adds a token unless the text ends, and returns whether to go on.
  using Draw = std::function<bool(std::span<const float> logits)>;
  // All of the above, for a sequence that has the engine to itself and lacks the last token.
  void generate(Sequence& sequence, int64_t wanted, const Draw& draw);

 private:
  std::vector<Guess> guess_from_earlier(int64_t most) const;

  const Engine& engine_;
  const DraftOptions options_;
  std::unique_ptr<Drafter> drafter_;
  std::vector<Token> text_;
  std::vector<Token> earlier_reply_;
  int64_t prompt_size_;
  std::vector<Token> fed_;  // the request's tokens
  int64_t fed_from_ = 0;    // positions: of the first of them,
  int64_t draft_from_ = 0;  // of the first that is a guess,
  int64_t kept_end_ = 0;    // and after the last that stays
  DraftCounts counts_;
};

}  // namespace lockstep
