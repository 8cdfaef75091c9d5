#include "base/log.h"
#include "base/stopwatch.h"
#include "cli/chunk_options.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/overwriting.h"
#include "cli/signals.h"
#include "quality/scorer.h"

namespace lockstep {
namespace {

struct PerplexityOptions {
  ChunkOptions chunks;
  std::string base_path;
  bool compares = false;
  int64_t line_type = 0;

  void declare(Flags& flags) {
    chunks.declare(flags);
    flags.text("--save-all-logits,--kl-divergence-base", "FILE", base_path,
               "Where to record this model's distributions; with --kl-divergence, where to read another's");
    flags.toggle("--kl-divergence", compares, "Compare with the recorded distributions, on their text and chunks");
    flags.integer("--ppl-stride", chunks.chunking.stride, 0, INT32_MAX,
                  "Begin a chunk every N tokens and score its last N; chunks grow by N / 2");
    flags.integer("--ppl-output-type", line_type, 0, 1, "1 for lines of tokens, perplexity, mean loss and its error");
  }

  std::string line_after(int64_t done, const ChunkedText& text, const Scores& scores) const {
    if (compares) return (done == 1 ? divergence_heading() : "") + divergence_line(done, scores);
    if (line_type == 0) return running_perplexity(done, scores.perplexity());
    return fmt::format("{:8}  {:.4f}  {:f}  {:f}\n", (done - 1) * text.length(), scores.perplexity(),
                       scores.loss.value(), scores.loss.error());
  }
};

ChunkedText recorded_text(const BaseFile& base, const Gguf& model, const ChunkOptions& options) {
  const int64_t vocabulary = model.tensor("token_embd.weight").rows();
  if (base.vocabulary() != vocabulary) {
    fail("{} is for a vocabulary of {} tokens, and this model has {}", base.path().string(), base.vocabulary(),
         vocabulary);
  }
  if (options.input.file || options.input.text) log_line("The text is ignored: the base file holds its own");
  return {base.tokens(),
          leading_token(Tokenizer(model.metadata())),
          {.length = base.chunk_length(), .most = options.chunking.most}};
}

int measure_perplexity(const PerplexityOptions& options) {
  if (options.compares && options.base_path.empty()) throw UsageError("--kl-divergence needs --kl-divergence-base");
  if (options.chunks.chunking.stride > 0 && !options.base_path.empty()) {
    throw UsageError("a base file cannot hold the chunks of --ppl-stride");
  }
  const TextInput& input = options.chunks.input;
  const std::string typed = options.compares ? "" : input.as_typed();
  std::optional<BaseFile> base;
  if (options.compares) base.emplace(options.base_path);
  if (!base) refuse_to_overwrite(options.base_path, {input.file.value_or("")});

  // A text that will not do is refused before the weights are loaded.
  const Gguf file(options.chunks.model.choice.resolve());
  const ChunkedText text = base ? recorded_text(*base, file, options.chunks) : options.chunks.cut(typed, file, false);
  ModelOptions model = options.chunks.for_chunks_of(text);
  model.choice = {.file = file.path()};
  const LoadedEngine loaded(model);

  // From here on Ctrl-C ends the run by an Error, which takes an unfinished base file with it.
  std::optional<BaseWriter> writer;
  if (!base && !options.base_path.empty()) {
    defer_first_interrupt();
    writer.emplace(options.base_path, text, loaded.model.vocabulary_size());
  }
  Scorer scorer(text, loaded.model.vocabulary_size(), loaded.placement->cpu().workers(),
                {writer ? &*writer : nullptr, base ? &*base : nullptr});
  const Stopwatch clock;
  {
    ChunkRun run{.sequences = loaded.plan.workload.sequences};
    ChunkProgress progress("perplexity", text, run);
    run.on_logits = [&](int64_t chunk, int64_t, std::span<const float> logits) {
      if (scorer.add(logits)) progress.write_above(options.line_after(chunk + 1, text, scorer.scores()));
    };
    run.on_pass = [&](int64_t tokens) {
      if (stop_requested()) fail("interrupted; {} was not written", options.base_path);
      progress.advance(tokens);
    };
    run_chunks(loaded.engine, text, run);
  }
  log_chunk_rate(text.count() * text.length(), clock.seconds());
  if (writer) writer->commit();
  write_output(base ? divergence_report(scorer.scores()) : final_estimate(scorer.scores()));
  return 0;
}

}  // namespace

Command perplexity_command() {
  return make_command("perplexity", "Measure perplexity on a text, or KL divergence from another model",
                      measure_perplexity);
}

}  // namespace lockstep
