#include "backend/cpu/cpu_device.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "cli/commands.h"
#include "cli/draft_flags.h"
#include "cli/loaded_engine.h"
#include "cli/output.h"
#include "cli/overwriting.h"
#include "cli/sampling_flags.h"
#include "cli/signals.h"
#include "cli/state_files.h"
#include "cli/text_input.h"
#include "engine/continuation.h"
#include "serving/reply.h"

namespace lockstep {
namespace {

struct RunOptions {
  ModelOptions model;
  TextInput prompt;
  StateOptions state;
  SamplingFlags sampling;
  DraftOptions drafting;
  int64_t most_tokens = 256;
  bool ignore_end = false;

  void declare(Flags& flags) {
    model.declare(flags);
    prompt.declare(flags);
    flags.integer("-n,--predict,--n-predict", most_tokens, -1, INT32_MAX,
                  "The most tokens to generate; -1 for as many as fit the context");
    sampling.declare(flags);
    flags.toggle("--ignore-eos", ignore_end, "Never draw a token that ends the text");
    declare_draft_flags(flags, drafting);
    state.declare(flags);
  }
};

// Each expert is loaded on its first use. That happens once, so it is shown beside a rate and not within it.
class RateWatch {
 public:
  explicit RateWatch(CpuDevice& cpu) : cpu_(cpu), packing_before_(cpu.seconds_packing_experts()) {}

  void log(std::string_view what, int64_t tokens) const {
    const double loading = cpu_.seconds_packing_experts() - packing_before_;
    const double seconds = elapsed_.seconds() - loading;
    log_line("{:<12}{} tokens in {:.2f} s, {:.1f} tokens/s{}", what, tokens, seconds,
             tokens > 0 ? static_cast<double>(tokens) / seconds : 0.0,
             loading > 0 ? fmt::format(", and {:.2f} s more to load experts", loading) : "");
  }

 private:
  CpuDevice& cpu_;
  double packing_before_;
  Stopwatch elapsed_;
};

std::string_view stop_text(FinishReason reason) {
  if (reason == FinishReason::TokenLimit) return "at the limit of -n";
  return reason == FinishReason::ContextFull ? "the context (-c) is full" : "at the end of the text";
}

// Draws and prints the tokens that follow a sequence, whose last token has these logits. Returns why it stopped.
std::string_view complete(const Engine& engine, Sequence& sequence, std::span<const float> logits, Reply& reply,
                          Continuation& text) {
  const auto draw = [&](std::span<const float> row) {
    if (const std::optional<GeneratedToken> drawn = reply.draw(row, text.tokens())) {
      write_output(drawn->text);
      text.add(drawn->token);
    }
    return !reply.ended() && !stop_requested();
  };
  if (stop_requested()) return "interrupted";
  if (sequence.size() == engine.options().context_tokens) return stop_text(FinishReason::ContextFull);
  if (draw(logits)) text.generate(sequence, reply.wanted(), draw);
  // A saved state has the last token too.
  const Request rest{&sequence, text.tokens().subspan(sequence.size()), 0};
  engine.evaluate({&rest, 1}, {});

  const bool was_interrupted = !reply.ended();
  const Finished end = reply.finish();
  write_output(end.text);
  return was_interrupted ? "interrupted" : stop_text(end.reason);
}

int run(const RunOptions& options) {
  const std::string text = options.prompt.as_typed();
  refuse_to_overwrite(options.state.save, {options.model.choice.file, options.prompt.file.value_or("")});
  options.sampling.check();

  const Stopwatch loading;
  const LoadedEngine loaded(options.model);
  const Engine& engine = loaded.engine;
  const Tokenizer tokenizer(loaded.file.metadata());
  log_line("{:<12}{:.2f} s", "load:", loading.seconds());
  const SamplingOptions sampling = options.sampling.options_for(loaded.file.metadata());
  log_line("{:<12}{}", "seed:", sampling.seed);

  const std::vector<Token> prompt = tokenizer.encode_prompt(text);
  if (prompt.empty()) fail("the prompt is empty, and this model has no token to begin a text with");
  StateFiles state(options.state, engine);
  Sequence sequence = state.start(prompt);
  const int64_t reused = sequence.size();
  // A pass over a prompt can take minutes, and is worth waiting for only if it will be saved.
  if (!options.state.save.empty()) defer_first_interrupt();
  const RateWatch reading(loaded.placement->cpu());
  const std::vector<float> logits = engine.next_logits(sequence, std::span(prompt).subspan(reused), stop_requested);
  reading.log("prompt:", sequence.size() - reused);
  defer_first_interrupt();

  Utf8Stream echo;
  write_output(echo.push(text));
  write_output(echo.finish());
  const GenerationRequest request{
      .sampling = sampling, .most_tokens = options.most_tokens, .ignore_end = options.ignore_end};
  Reply reply(request, tokenizer, engine.options().context_tokens);
  Continuation continuation(engine, prompt, options.drafting);
  const RateWatch generating(loaded.placement->cpu());
  const std::string_view reason = complete(engine, sequence, logits, reply, continuation);
  write_output("\n");
  generating.log("generation:", std::ssize(continuation.tokens()) - std::ssize(prompt));
  log_line("{:<12}{} tokens, of which {} were accepted", "drafted:", continuation.counts().drafted,
           continuation.counts().accepted);
  log_line("{:<12}{}", "stopped:", reason);
  state.finish(sequence);
  return 0;
}

}  // namespace

Command run_command() { return make_command("run", "Continue a text, with no chat format", run); }

}  // namespace lockstep
