#include <cmath>
#include <random>

#include "base/log.h"
#include "base/stopwatch.h"
#include "cli/commands.h"
#include "cli/loaded_engine.h"
#include "cli/output.h"
#include "cli/sampling_flags.h"
#include "cli/signals.h"
#include "cli/state_files.h"
#include "cli/text_input.h"
#include "sampling/sampler.h"
#include "text/tokenizer.h"
#include "text/utf8_stream.h"

namespace lockstep {
namespace {

struct RunOptions {
  ModelOptions model;
  TextInput prompt;
  StateOptions state;
  SamplingOptions sampling;
  int64_t seed = -1;
  int64_t most_tokens = 256;
  bool ignore_end = false;

  void declare(Flags& flags) {
    model.declare(flags);
    prompt.declare(flags);
    flags.integer("-n,--predict,--n-predict", most_tokens, -1, INT32_MAX,
                  "The most tokens to generate; -1 for as many as fit the context");
    declare_sampling_flags(flags, sampling, seed);
    flags.toggle("--ignore-eos", ignore_end, "Never draw a token that ends the text");
    state.declare(flags);
  }
};

void log_rate(std::string_view what, int64_t tokens, double seconds) {
  log_line("{:<12}{} tokens in {:.2f} s, {:.1f} tokens/s", what, tokens, seconds,
           tokens > 0 ? static_cast<double>(tokens) / seconds : 0.0);
}

// Draws and prints the tokens that follow a sequence.
class Completion {
 public:
  Completion(const RunOptions& options, const Engine& engine, const Tokenizer& tokenizer, Sampler& sampler)
      : options_(options), engine_(engine), tokenizer_(tokenizer), sampler_(sampler) {
    for (Token token = 0; options.ignore_end && token < drawable(); ++token) {
      if (tokenizer.ends_generation(token)) banned_.push_back(token);
    }
  }

  // `logits` are those of the sequence's last token. Returns why it stopped.
  std::string_view generate(Sequence& sequence, std::vector<float> logits) {
    for (;; ++generated_) {
      if (stop_requested()) return "interrupted";
      if (generated_ == options_.most_tokens) return "at the limit of -n";
      if (sequence.size() == engine_.options().context_tokens) return "the context (-c) is full";
      for (const Token token : banned_) logits[token] = -INFINITY;
      const Token token = sampler_.sample(std::span(logits).first(drawable()), sequence.tokens());
      if (tokenizer_.ends_generation(token)) return "at the end of the text";
      if (!tokenizer_.is_control(token)) write_output(text_.push(tokenizer_.piece(token)));
      logits = engine_.next_logits(sequence, {&token, 1});
    }
  }

  void finish() { write_output(text_.finish() + "\n"); }
  int64_t generated() const { return generated_; }

 private:
  // Many models pad their vocabulary with rows that no text has.
  int64_t drawable() const { return std::min(tokenizer_.size(), engine_.model().vocabulary_size()); }

  const RunOptions& options_;
  const Engine& engine_;
  const Tokenizer& tokenizer_;
  Sampler& sampler_;
  std::vector<Token> banned_;
  Utf8Stream text_;
  int64_t generated_ = 0;
};

int run(const RunOptions& options) {
  const std::string text = options.prompt.as_typed();
  refuse_to_overwrite(options.state.save, {options.model.choice.file, options.prompt.file.value_or("")});
  SamplingOptions sampling = options.sampling;
  sampling.seed = options.seed >= 0 ? options.seed : std::random_device()();
  Sampler sampler(sampling);

  const Stopwatch loading;
  const LoadedEngine loaded(options.model);
  const Engine& engine = loaded.engine;
  const Tokenizer tokenizer(loaded.file.metadata());
  log_line("{:<12}{:.2f} s", "load:", loading.seconds());
  log_line("{:<12}{}", "seed:", sampling.seed);

  const std::vector<Token> prompt = tokenizer.encode_prompt(text);
  if (prompt.empty()) fail("the prompt is empty, and this model has no token to begin a text with");
  StateFiles state(options.state, engine);
  Sequence sequence = state.start(prompt);
  const int64_t reused = sequence.size();
  // A pass over a prompt can take minutes, and is worth waiting for only if it will be saved.
  if (!options.state.save.empty()) defer_first_interrupt();
  const Stopwatch reading;
  std::vector<float> logits = engine.next_logits(sequence, std::span(prompt).subspan(reused), stop_requested);
  log_rate("prompt:", sequence.size() - reused, reading.seconds());
  defer_first_interrupt();

  Utf8Stream echo;
  write_output(echo.push(text));
  write_output(echo.finish());
  Completion completion(options, engine, tokenizer, sampler);
  const Stopwatch generating;
  const std::string_view reason = completion.generate(sequence, std::move(logits));
  completion.finish();
  log_rate("generation:", completion.generated(), generating.seconds());
  log_line("{:<12}{}", "stopped:", reason);
  state.finish(sequence);
  return 0;
}

}  // namespace

Command run_command() { return make_command("run", "Continue a text, with no chat format", run); }

}  // namespace lockstep
