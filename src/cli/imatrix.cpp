#include "base/file_io.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "cli/chunk_options.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/overwriting.h"
#include "cli/signals.h"
#include "quality/importance_collector.h"
#include "quality/scorer.h"

namespace lockstep {
namespace {

struct ImatrixOptions {
  ChunkOptions chunks;
  std::string output = "imatrix.gguf";
  ImportanceFormat format = ImportanceFormat::Gguf;
  std::vector<std::string> earlier_files;
  int64_t save_interval = 10;
  int64_t copy_interval = 0;
  bool with_output = false;
  bool skips_perplexity = false;
  bool parses_control = false;

  void declare(Flags& flags) {
    chunks.declare(flags);
    flags.text("-o,--output-file,--output", "FILE", output, "Where to write it (default: imatrix.gguf)");
    flags.add({"--output-format", "gguf|dat", "gguf (default), or dat, the older form that ik_llama.cpp reads",
               [this](const std::string& name) {
                 if (name != "gguf" && name != "dat") fail("{:?} is neither gguf nor dat", name);
                 format = name == "dat" ? ImportanceFormat::Dat : ImportanceFormat::Gguf;
               }});
    flags.integer("-ofreq,--output-frequency", save_interval, 1, INT32_MAX, "Save it after every N chunks");
    flags.integer("--save-frequency", copy_interval, 0, INT32_MAX, "Keep a copy, FILE.at_CHUNKS, after every N chunks");
    flags.add({"--in-file", "FILE", "An importance matrix to add to; may be repeated. Without a text they are merged",
               [this](const std::string& path) { earlier_files.push_back(path); }});
    flags.integer("--from-chunk,--chunk", chunks.chunking.skipped, 0, INT32_MAX, "Skip the text's first N chunks");
    flags.toggle("--process-output", with_output, "Include the output matrix");
    flags.toggle("--no-ppl", skips_perplexity, "Do not measure perplexity, and so save the output matrix's time");
    flags.toggle("--parse-special", parses_control, "Read the text of control tokens as those tokens");
  }
};

// The one kind of GGUF file that this command may replace.
bool holds_importance(const std::string& path) {
  try {
    return is_importance_file(Gguf(path));
  } catch (const Error&) {
    return false;
  }
}

// Only the CPU's experts show the input of their down matrices.
Plan plan_with_cpu_experts(ModelOptions options, const Gguf& file) {
  if (options.others != nullptr) throw UsageError("imatrix watches every layer, so it cannot run under mpirun");
  options.constraints.cpu_expert_layers = INT32_MAX;
  options.constraints.expert_cache_bytes = 0;
  options.own_host_bytes = ImportanceCollector::host_bytes(file);
  Plan plan = options.plan(file);
  for (int layer = 0; layer < plan.model.layers && plan.refusal.empty(); ++layer) {
    const Layout::Layer place = plan.layout.layer(layer);
    if (plan.model.experts[layer].count == 0 || (place.experts == Layout::kCpu && !place.divided)) continue;
    throw UsageError("imatrix runs the routed experts on the CPU, so -ot must not move them");
  }
  return plan;
}

class ImportanceRun {
 public:
  ImportanceRun(const ImatrixOptions& options, const Gguf& file, const ChunkedText& text, Importance earlier)
      : options_(options),
        text_(text),
        earlier_(std::move(earlier)),
        plan_(plan_with_cpu_experts(options.chunks.for_chunks_of(text), file)),
        placement_(open_plan(plan_)),
        collector_(file, *placement_, placement_->cpu(), options.with_output),
        model_(file, collector_, options.chunks.model.cache_types),
        scorer_(text, model_.vocabulary_size(), placement_->cpu().workers(), {}) {}

  int run() {
    defer_first_interrupt();
    const Stopwatch clock;
    evaluate();
    log_chunk_rate(done_ * text_.length(), clock.seconds());
    const Importance importance = save();
    if (!options_.skips_perplexity) write_output(final_estimate(scorer_.scores()));
    write_output(importance.coverage_report());
    if (done_ == text_.count()) return 0;
    fail("interrupted; {0} holds {1} chunks, and --in-file {0} --from-chunk {2} goes on", options_.output,
         importance.chunks, options_.chunks.chunking.skipped + done_);
  }

 private:
  void evaluate() {
    ChunkRun run{.sequences = plan_.workload.sequences, .every_position = true};
    ChunkProgress progress("imatrix", text_, run);
    if (!options_.skips_perplexity || options_.with_output) {
      run.on_logits = [&](int64_t chunk, int64_t, std::span<const float> logits) {
        if (options_.skips_perplexity || !scorer_.add(logits)) return;
        progress.write_above(running_perplexity(chunk + 1, scorer_.scores().perplexity()));
      };
    }
    run.on_pass = [&](int64_t tokens) { progress.advance(tokens); };
    run.on_round = [&](int64_t done) {
      const int64_t before = std::exchange(done_, done);
      const auto passed = [&](int64_t interval) { return interval > 0 && before / interval < done / interval; };
      if (passed(options_.copy_interval)) {
        const Importance importance = so_far();
        write_importance(fmt::format("{}.at_{}", options_.output, importance.chunks), importance, options_.format);
      }
      if (stop_requested() || done == text_.count()) return false;
      // The first round is saved too, so that a fault shows before hours are spent.
      if (before == 0 || passed(options_.save_interval)) save();
      return true;
    };
    run_chunks(Engine(model_, plan_.engine_options()), text_, run);
  }

  Importance so_far() const {
    try {
      Importance importance = collector_.importance();
      importance.chunks = done_;
      importance.chunk_length = text_.length();
      importance.add(earlier_);
      importance.datasets.push_back(std::filesystem::path(options_.chunks.input.file.value_or("prompt")).filename());
      return importance;
    } catch (const Error& error) {
      fail("chunks {} to {}: {}", saved_ + 1, done_, error.what());
    }
  }

  Importance save() {
    Importance importance = so_far();
    write_importance(options_.output, importance, options_.format);
    saved_ = done_;
    return importance;
  }

  const ImatrixOptions& options_;
  const ChunkedText& text_;
  Importance earlier_;
  Plan plan_;
  std::unique_ptr<LivePlacement> placement_;
  ImportanceCollector collector_;
  Model model_;
  Scorer scorer_;
  int64_t done_ = 0;  // chunks, as is the next
  int64_t saved_ = 0;
};

int collect_importance(const ImatrixOptions& options) {
  const TextInput& input = options.chunks.input;
  if (!holds_importance(options.output)) refuse_to_overwrite(options.output, {input.file.value_or("")});
  AtomicFile(options.output).require_room(0);  // fails now if it cannot be written
  Importance earlier;
  for (const std::string& path : options.earlier_files) earlier.add(read_importance(path));
  if (!options.earlier_files.empty() && !input.file && !input.text) {
    write_importance(options.output, earlier, options.format);
    write_output(earlier.coverage_report());
    return 0;
  }
  const std::string typed = input.as_typed();
  const Gguf file(options.chunks.model.choice.resolve());
  const ChunkedText text = options.chunks.cut(typed, file, options.parses_control);
  return ImportanceRun(options, file, text, std::move(earlier)).run();
}

}  // namespace

Command imatrix_command() {
  return make_command("imatrix", "Measure which weights matter on a text, for quantize", collect_importance);
}

}  // namespace lockstep
