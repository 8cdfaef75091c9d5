#pragma once

#include "serving/generation.h"
#include "serving/stop_filter.h"
#include "text/tokenizer.h"
#include "text/utf8_stream.h"

namespace lockstep {

// Turns logits into one request's tokens and text, and knows when they end.
class Reply {
 public:
  // An option out of range is an Error. The request and the tokenizer must outlive the reply.
  Reply(const GenerationRequest& request, const Tokenizer& tokenizer, int64_t context_tokens);

  // Draws the token after `history`, and overwrites `logits`. Nothing if the reply ends without one.
  std::optional<GeneratedToken> draw(std::span<float> logits, std::span<const Token> history);

  int64_t generated() const { return generated_; }
  bool ended() const { return reason_.has_value(); }
  // Once it has ended. Leaves the usage and the slot open.
  Finished finish();

 private:
  bool is_end(Token token) const;
  void restrict_choice(std::span<float> logits);

  const GenerationRequest& request_;
  const Tokenizer& tokenizer_;
  int64_t context_tokens_;
  Sampler sampler_;
  Utf8Stream characters_;
  StopFilter stops_;
  std::vector<Token> banned_;
  int64_t generated_ = 0;
  std::optional<FinishReason> reason_;
};

}  // namespace lockstep
