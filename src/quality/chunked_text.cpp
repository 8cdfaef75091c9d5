#include "quality/chunked_text.h"

#include <deque>

#include "base/error.h"
#include "base/finite.h"

namespace lockstep {
namespace {

// Some chunks on their way through the passes.
class Round {
 public:
  Round(const Engine& engine, const ChunkedText& text, const ChunkRun& run, int64_t first, int64_t count)
      : engine_(engine), text_(text), run_(run), first_(first) {
    for (int64_t chunk = first; chunk < first + count; ++chunk) {
      std::vector<Token>& tokens = inputs_.emplace_back(text.input(chunk));
      if (!run.every_position) tokens.pop_back();
      const int64_t rows = run.every_position ? text.length() : text.scored_per_chunk();
      jobs_.push_back(engine.begin({&sequences_.emplace_back(engine.new_sequence()), tokens, rows}));
    }
  }

  // Returns the tokens that it took, or 0 at the end.
  int64_t pass() {
    const int64_t taken =
        engine_.run_pass(jobs_, run_.on_logits ? std::bind_front(&Round::deliver, this) : Engine::LogitsSink());
    if (fault_) explain_fault();
    return taken;
  }

 private:
  void deliver(int64_t index, int64_t position, std::span<const float> logits) {
    if (!fault_ && !all_finite(logits)) fault_ = {index, position};
    if (fault_ || position < text_.first_scored() || position == text_.length() - 1) return;
    run_.on_logits(first_ + index, position, logits);
  }

  [[noreturn]] void explain_fault() {
    const auto [index, position] = *fault_;
    jobs_.clear();
    sequences_.clear();  // the second run needs their memory
    try {
      engine_.explain_non_finite(std::span(inputs_[index]).first(position + 1));
    } catch (const Error& error) {
      fail("chunk {}: {}", first_ + index + 1, error.what());
    }
  }

  const Engine& engine_;
  const ChunkedText& text_;
  const ChunkRun& run_;
  int64_t first_;
  std::deque<std::vector<Token>> inputs_;
  std::deque<Sequence> sequences_;
  std::vector<Job> jobs_;
  std::optional<std::pair<int64_t, int64_t>> fault_;  // the job and the position
};

}  // namespace

ChunkedText::ChunkedText(std::vector<Token> tokens, std::optional<Token> bos, const Chunking& chunking)
    : tokens_(std::move(tokens)),
      bos_(bos),
      length_(chunking.length),
      step_(chunking.stride > 0 ? chunking.stride : length_),
      first_scored_(chunking.stride > 0 ? length_ - chunking.stride - 1 : length_ / 2) {
  if (first_scored_ < 0) fail("a stride of {} does not fit chunks of {} tokens; raise -c", step_, length_);
  if (scored_per_chunk() < 1) fail("a chunk of {} tokens has none to score; raise -c", length_);
  const int64_t size = std::ssize(tokens_);
  if (size < length_)
    fail("the text has {} tokens, and a chunk takes {}; use a longer text or lower -c", size, length_);
  const int64_t all = (size - length_) / step_ + 1;
  if (chunking.skipped >= all) fail("the text has {} chunks, so {} cannot be skipped", all, chunking.skipped);
  tokens_.erase(tokens_.begin(), tokens_.begin() + chunking.skipped * step_);
  count_ = chunking.most < 0 ? all - chunking.skipped : std::min(all - chunking.skipped, chunking.most);
}

std::vector<Token> ChunkedText::input(int64_t chunk) const {
  std::vector<Token> tokens(original(chunk).begin(), original(chunk).end());
  if (bos_) tokens[0] = *bos_;
  return tokens;
}

std::optional<Token> leading_token(const Tokenizer& tokenizer) {
  return tokenizer.encode_prompt("").empty() ? std::nullopt : tokenizer.bos();
}

void run_chunks(const Engine& engine, const ChunkedText& text, const ChunkRun& run) {
  for (int64_t done = 0; done < text.count();) {
    const int64_t count = std::min(run.sequences, text.count() - done);
    Round round(engine, text, run, done, count);
    while (const int64_t tokens = round.pass()) {
      if (run.on_pass) run.on_pass(tokens);
    }
    done += count;
    if (run.on_round && !run.on_round(done)) return;
  }
}

}  // namespace lockstep
