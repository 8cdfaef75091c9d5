#include <fmt/format.h>

#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>
#include <utility>

#include "backend/cpu/limits.h"
#include "base/finite.h"
#include "base/log.h"
#include "base/split.h"
#include "base/stopwatch.h"
#include "cli/commands.h"
#include "cli/loaded_engine.h"
#include "cli/output.h"

namespace lockstep {
namespace {

struct BenchOptions {
  ModelOptions model;
  std::vector<int64_t> prompts = {512};
  std::vector<int64_t> generations = {128};
  std::vector<int64_t> depths = {0};
  std::vector<int64_t> streams = {1};
  int64_t repetitions = 3;
  bool json = false;

  void declare(Flags& flags) {
    model.declare(flags);
    const auto list = [&](std::string names, std::vector<int64_t>& variable, int64_t least, int64_t most,
                          std::string help) {
      flags.add({std::move(names), "N,...", std::move(help),
                 [&variable, least, most, given = false](const std::string& text) mutable {
                   if (!std::exchange(given, true)) variable.clear();  // as in llama-bench, repeated flags add up
                   for (const std::string& item : split_at(text, ","))
                     variable.push_back(parse_integer(item, least, most));
                 }});
    };
    constexpr int64_t kMostTokens = 1 << 24;
    list("-p,--n-prompt", prompts, 0, kMostTokens, "Prompt lengths; 0 for none (default: 512)");
    list("-n,--n-gen", generations, 0, kMostTokens, "Numbers of tokens to generate; 0 for none (default: 128)");
    list("-d,--n-depth", depths, 0, kMostTokens, "Tokens in the context before a test (default: 0)");
    list("-np,--parallel", streams, 1, 1024, "Sequences that run together (default: 1)");
    flags.integer("-r,--repetitions", repetitions, 1, 1000, "Timed runs of each test");
    flags.add({"-o,--output", "md|json", "The format (default: md)", [this](const std::string& format) {
                 if (format != "md" && format != "json") fail("{:?} is not a format; use md or json", format);
                 json = format == "json";
               }});
  }
};

struct BenchTest {
  int64_t prompt;
  int64_t generated;
  int64_t depth;
  int64_t streams;

  std::string name() const {
    return fmt::format("{}{}{}{}", prompt > 0 ? "pp" : "tg", prompt + generated,
                       streams > 1 ? fmt::format(" x{}", streams) : "", depth > 0 ? fmt::format(" @ d{}", depth) : "");
  }
};

struct BenchResult {
  double mean_rate;
  double rate_deviation;
  double seconds;  // of all repetitions, as is the work
  Work work;
  int64_t streamed_bytes;
};

std::vector<BenchTest> list_tests(const BenchOptions& options) {
  std::vector<BenchTest> tests;
  for (const int64_t depth : options.depths) {
    for (const int64_t streams : options.streams) {
      for (const int64_t count : options.prompts) tests.push_back({count, 0, depth, streams});
      for (const int64_t count : options.generations) tests.push_back({0, count, depth, streams});
    }
  }
  std::erase_if(tests, [](const BenchTest& test) { return test.prompt + test.generated == 0; });
  if (tests.empty()) throw UsageError("with -p 0 and -n 0 there is nothing to time");
  return tests;
}

class Bench {
 public:
  Bench(const LoadedEngine& loaded, CpuDevice* cpu)
      : engine_(loaded.engine), placement_(*loaded.placement), cpu_(cpu) {}

  BenchResult run(const BenchTest& test, int64_t repetitions) {
    if (test.depth < depth_ || test.streams != std::ssize(contexts_)) {
      contexts_.assign(test.streams, engine_.new_sequence());
      depth_ = 0;
    }
    if (test.depth > depth_) feed(contexts_, test.depth - depth_);
    depth_ = test.depth;
    // A first, short run brings the scratch into memory.
    time({std::min(test.prompt, engine_.options().chunk_tokens), std::min<int64_t>(test.generated, 2), test.depth,
          test.streams});
    if (cpu_ != nullptr) cpu_->work() = {};

    const int64_t streamed_before = placement_.streamed_bytes();
    BenchResult result{};
    std::vector<double> rates;
    rates.reserve(repetitions);
    for (int64_t i = 0; i < repetitions; ++i) {
      const double seconds = time(test);
      result.seconds += seconds;
      rates.push_back(static_cast<double>((test.prompt + test.generated) * test.streams) / seconds);
    }
    result.mean_rate = std::accumulate(rates.begin(), rates.end(), 0.0) / static_cast<double>(repetitions);
    double squares = 0;
    for (const double rate : rates) squares += std::pow(rate - result.mean_rate, 2);
    result.rate_deviation = std::sqrt(squares / static_cast<double>(std::max<int64_t>(1, repetitions - 1)));
    if (cpu_ != nullptr) result.work = cpu_->work();
    result.streamed_bytes = placement_.streamed_bytes() - streamed_before;
    return result;
  }

 private:
  double time(const BenchTest& test) {
    std::vector<Sequence> sequences = contexts_;
    const Stopwatch watch;
    if (test.prompt > 0) feed(sequences, test.prompt);
    generate(sequences, test.generated);
    return watch.seconds();
  }

  // As in a server, a group of sequences goes on when its own logits are back.
  void generate(std::vector<Sequence>& sequences, int64_t steps) {
    const int64_t size = engine_.group_size(std::ssize(sequences));
    for (int64_t step = 0; step < steps; ++step) {
      for (std::span rest(sequences); !rest.empty();) {
        if (step > 0) engine_.land();
        const std::vector<Token> tokens = random_tokens(std::min(size, std::ssize(rest)));
        std::deque<Job> jobs;
        std::vector<Share> shares;
        shares.reserve(tokens.size());
        for (size_t i = 0; i < tokens.size(); ++i)
          shares.push_back({&jobs.emplace_back(engine_.begin({&rest[i], {&tokens[i], 1}})), 1});
        engine_.launch(shares, [](int, int64_t, std::span<const float> logits) {
          if (!all_finite(logits)) fail("a logit is not finite; lockstep verify names the layer at fault");
        });
        rest = rest.subspan(tokens.size());
      }
    }
    while (engine_.land()) {
    }
  }

  std::vector<Token> random_tokens(int64_t count) {
    std::uniform_int_distribution<Token> any_token(0, static_cast<Token>(engine_.model().vocabulary_size() - 1));
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = any_token(random_);
    return tokens;
  }

  // Gives each sequence its own random tokens, and fetches the last one's logits.
  void feed(std::vector<Sequence>& sequences, int64_t count) {
    const std::vector<Token> tokens = random_tokens(std::ssize(sequences) * count);
    std::vector<Request> requests;
    requests.reserve(sequences.size());
    for (size_t i = 0; i < sequences.size(); ++i)
      requests.push_back({&sequences[i], std::span(tokens).subspan(i * count, count)});
    engine_.evaluate(requests, [](int, int64_t, std::span<const float>) {});
  }

  const Engine& engine_;
  const LivePlacement& placement_;
  CpuDevice* cpu_;
  std::mt19937 random_{1};
  int64_t depth_ = 0;
  std::vector<Sequence> contexts_;
};

// Null unless the CPU runs every layer: the limits are the CPU's.
CpuDevice* sole_cpu(const Model& model) {
  Device* first = &model.placement().device(0);
  for (int layer = 1; layer <= model.layers(); ++layer) {
    if (&model.placement().device(layer) != first) return nullptr;
  }
  return dynamic_cast<CpuDevice*>(first);
}

int run_bench(const BenchOptions& options) {
  const std::vector<BenchTest> tests = list_tests(options);
  ModelOptions model_options = options.model;
  for (const BenchTest& test : tests) {
    model_options.context_tokens = std::max(model_options.context_tokens, test.depth + test.prompt + test.generated);
    model_options.sequences = std::max(model_options.sequences, test.streams);
  }
  // A timed sequence is a fork, which keeps its context's tails and copies its last page.
  model_options.snapshots = kMostSnapshots;
  model_options.context_tokens += kPageRows;
  // Before the model takes its memory.
  const CpuLimits limits = [&] {
    CpuDevice probe(model_options.thread_count());
    return measure_limits(probe);
  }();
  const auto& peaks = limits.per_second.products;
  log_line("{} CPU threads read {:.1f} GB/s and multiply {:.0f} (int8), {:.0f} (int16) or {:.0f} (float) G/s",
           model_options.thread_count(), limits.per_second.bytes / 1e9, peaks[0] / 1e9, peaks[1] / 1e9, peaks[2] / 1e9);

  const LoadedEngine loaded(model_options);
  loaded.model.prepare_experts();
  CpuDevice* cpu = sole_cpu(loaded.model);
  Bench bench(loaded, cpu);

  if (!options.json) write_output("| test                 |     tokens a second | share of limit |\n|---|--:|--:|\n");
  nlohmann::ordered_json report = nlohmann::json::array();
  for (const BenchTest& test : tests) {
    const BenchResult result = bench.run(test, options.repetitions);
    const double share = limits.seconds_for(result.work) / result.seconds;
    report.push_back({{"n_prompt", test.prompt},
                      {"n_gen", test.generated},
                      {"n_depth", test.depth},
                      {"n_parallel", test.streams},
                      {"n_threads", model_options.thread_count()},
                      {"avg_ts", result.mean_rate},
                      {"stddev_ts", result.rate_deviation},
                      {"share_of_limit", cpu != nullptr ? nlohmann::ordered_json(share) : nullptr},
                      {"read_bytes_per_s", limits.per_second.bytes},
                      {"disk_bytes_per_s", static_cast<double>(result.streamed_bytes) / result.seconds},
                      {"int8_products_per_s", peaks[0]}});
    if (options.json) continue;
    write_output(fmt::format("| {:20} | {:10.2f} ± {:6.2f} | {:>14} |\n", test.name(), result.mean_rate,
                             result.rate_deviation, cpu != nullptr ? fmt::format("{:.0f}%", 100 * share) : "-"));
  }
  if (options.json) write_output(report.dump(2) + "\n");
  return 0;
}

}  // namespace

Command bench_command() {
  return make_command("bench", "Time prompts and generation, beside the machine's limits", run_bench);
}

}  // namespace lockstep
