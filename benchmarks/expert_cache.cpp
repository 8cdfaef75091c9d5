// Times routed experts with accelerator memory for a third of them: divided with the CPU, against fixed layers.
//
//     bench_expert_cache [DEVICE [THREADS [small]]]     CUDA0 by default; 20 GiB of RAM and 14 GiB on the device
//
// `small` shrinks the widths, to try the program itself on sim0.

#include <fmt/format.h>

#include <map>
#include <numeric>

#include "backend/cpu/limits.h"
#include "backend/cpu/packed_experts.h"
#include "backend/random_matrices.h"
#include "base/thread_count.h"
#include "placement/divided_experts.h"
#include "placement/remote_experts.h"
#include "planner/machine.h"
#include "support/routings.h"

namespace lockstep {
namespace {

constexpr int kLayers = 3;
constexpr int32_t kExperts = 256;
constexpr int64_t kSlots = kExperts / kLayers;
constexpr int64_t kLongestPrompt = 2048;
constexpr int64_t kPeersUploadFrom = 32;  // tokens, as in llama.cpp

struct Shape {
  const char* name;
  TensorType type;
  int64_t width;
  int64_t hidden;
  int64_t used;
};

struct Case {
  double skew;
  int64_t tokens;
  int64_t warm_steps;
  int64_t timed_steps;
};

// Decoding comes first under each routing, and is what the cache learns from.
constexpr std::array<Case, 8> kCases = {{{0, 1, 100, 300},
                                         {0, 64, 4, 6},
                                         {0, 512, 2, 4},
                                         {0, kLongestPrompt, 2, 3},
                                         {1, 1, 600, 300},
                                         {1, 64, 4, 6},
                                         {1, 512, 2, 4},
                                         {1, kLongestPrompt, 2, 3}}};

struct Outcome {
  double seconds = 0;  // for one step through all layers
  std::vector<float> last_output;
  ExpertStatistics statistics;
  std::vector<std::vector<int32_t>> choices;  // of each timed step's layers
};

// The experts overlap in the source, each a row after the last, so that they differ and take no time to make.
class Weights {
 public:
  explicit Weights(const Shape& shape)
      : gate_(shape.type, shape.width, shape.hidden + kExperts, 1, 1),
        up_(shape.type, shape.width, shape.hidden + kExperts, 1, 2),
        down_(shape.type, shape.hidden, shape.width + kExperts, 1, 3) {}

  ExpertSources sources() const { return {overlapping(gate_), overlapping(up_), overlapping(down_), INFINITY}; }

 private:
  static MatrixSource overlapping(const RandomMatrices& matrix) {
    MatrixSource source = matrix.source();
    source.rows -= kExperts;
    source.groups = kExperts;
    source.group_stride = row_bytes(source.type, source.columns);
    return source;
  }

  RandomMatrices gate_;
  RandomMatrices up_;
  RandomMatrices down_;
};

// The peers' way with a layer in RAM, given pinned memory and our kernels: the CPU decodes, and for a prompt every
// expert is uploaded and then all are run.
class PeerLayer : public Experts {
 public:
  PeerLayer(Accelerator& device, CpuDevice& cpu, const ExpertSources& sources, Experts& on_cpu, std::byte* staging)
      : device_(device), on_cpu_(on_cpu), packed_(cpu, sources), staging_(staging) {
    packed_.will_upload_to(device);
    packed_.prepare();
  }

  void mix(View x, IndexView chosen, View weights, View out) override {
    if (x.tokens < kPeersUploadFrom) return on_cpu_.mix(x, chosen, weights, out);
    const int64_t count = x.tokens * chosen.width;
    if (!places_) places_ = device_.allocate_pinned(4 * kLongestPrompt * chosen.width);
    const auto places = IndexView::dense(reinterpret_cast<int32_t*>(places_.get()), x.tokens, 1, chosen.width);
    device_.download(chosen.data, places.data, 4 * count);
    device_.start_upload(packed_.expert(0), staging_, kExperts * packed_.layout().bytes);
    device_.hold(Accelerator::Queue::Operations, device_.mark(Accelerator::Queue::Copies));

    const ExpertStep step(places, kExperts, count);
    std::vector<ExpertJob> jobs;
    for (int32_t row = 0; const ExpertShare& share : step.waves()[0]) {
      jobs.push_back({staging_ + share.expert * packed_.layout().bytes, share.tokens, row});
      for (size_t i = 0; i < share.tokens.size(); ++i) places.at(share.tokens[i])[share.slots[i]] = row++;
    }
    const Scratch::Scope scope(device_.scratch());
    const View rows = device_.scratch().view(count, 1, x.width);
    device_.run_experts(packed_.layout(), jobs, x, rows);
    device_.combine({rows, {}, places, weights, false}, out);
  }

 private:
  Accelerator& device_;
  Experts& on_cpu_;
  PackedExperts packed_;
  std::byte* staging_;
  Buffer places_;
};

template <class T>
ArrayView<T> put(Device& device, const std::vector<T>& values, int64_t width) {
  T* data = device.scratch().take<T>(std::ssize(values));
  device.upload(values.data(), data, 4 * std::ssize(values));
  return ArrayView<T>::dense(data, std::ssize(values) / width, 1, width);
}

std::vector<Outcome> run_cases(Device& device, const Shape& shape, std::span<Experts* const> layers,
                               ExpertStatistics& statistics) {
  std::minstd_rand random(1);
  std::vector<float> values(kLongestPrompt * shape.width);
  for (float& value : values) value = std::uniform_real_distribution<float>(-0.1f, 0.1f)(random);
  device.scratch().reserve(8 * std::ssize(values) * (3 + shape.used));
  std::vector<Outcome> outcomes;
  std::map<std::pair<double, int>, test::RandomRouting> routings;
  for (const Case& test : kCases) {
    const Scratch::Scope scope(device.scratch());
    const View x = put(device, values, shape.width).token_range(0, test.tokens);
    const View weights = put(device, std::vector<float>(test.tokens * shape.used, 0.125f), shape.used);
    const View out = device.scratch().view(test.tokens, 1, shape.width);
    Outcome& outcome = outcomes.emplace_back();
    for (int64_t step = -test.warm_steps; step < test.timed_steps; ++step) {
      const Scratch::Scope step_scope(device.scratch());
      std::vector<IndexView> chosen;
      for (int layer = 0; layer < kLayers; ++layer) {
        auto& routing =
            routings.try_emplace({test.skew, layer}, kExperts, shape.used, test.skew, layer + 1).first->second;
        const std::vector<int32_t> choice = routing.draw(test.tokens);
        chosen.push_back(put(device, choice, shape.used));
        if (step >= 0) outcome.choices.push_back(choice);
      }
      if (step == 0) statistics = {};
      device.download(x.data, values.data(), 4);  // waits for the operations, and not for a prefetch
      const Stopwatch watch;
      for (int layer = 0; layer < kLayers; ++layer) layers[layer]->mix(x, chosen[layer], weights, out);
      device.download(x.data, values.data(), 4);
      if (step >= 0) outcome.seconds += watch.seconds() / static_cast<double>(test.timed_steps);
    }
    outcome.statistics = statistics;
    outcome.last_output.resize(test.tokens * shape.width);
    device.download(out.data, outcome.last_output.data(), 4 * std::ssize(outcome.last_output));
  }
  return outcomes;
}

std::vector<Outcome> run_peers(Accelerator& device, CpuDevice& cpu, const Shape& shape, const ExpertSources& sources) {
  const Buffer staging = device.allocate(kExperts * ExpertLayout(sources).bytes);
  const std::unique_ptr<Experts> fixed = device.load_experts(sources);
  const std::unique_ptr<Experts> on_cpu = load_remote_experts(device, cpu, cpu.load_experts(sources));
  fixed->prepare();
  on_cpu->prepare();
  // One layer is far larger than any cache of the CPU's, so it can stand for both that are in RAM.
  PeerLayer in_ram(device, cpu, sources, *on_cpu, staging.get());
  ExpertStatistics unused;
  return run_cases(device, shape, std::array<Experts*, kLayers>{fixed.get(), &in_ram, &in_ram}, unused);
}

std::vector<Outcome> run_ours(ExpertBus& bus, CpuDevice& cpu, const Shape& shape, const ExpertSources& sources) {
  std::array<std::unique_ptr<Experts>, kLayers> owned;
  std::array<Experts*, kLayers> layers{};
  for (int layer = 0; layer < kLayers; ++layer) {
    owned[layer] = load_divided_experts(bus, cpu, std::make_shared<PackedExperts>(cpu, sources), kSlots);
    layers[layer] = owned[layer].get();
    layers[layer]->prepare();
  }
  return run_cases(bus.device(), shape, layers, bus.statistics());
}

// The least time of a step if cached experts cost nothing and are the most chosen, and the bus and the CPU each reach
// the rate that they have alone.
double least_seconds(const Outcome& outcome, const ExpertLayout& layout, double bus_rate, const CpuLimits& limits) {
  const double hit_rate =
      static_cast<double>(outcome.statistics.cached) / static_cast<double>(outcome.statistics.uses());
  const auto bytes = static_cast<double>(layout.bytes);
  double total = 0;
  for (const std::vector<int32_t>& choice : outcome.choices) {
    std::vector<int64_t> rows(kExperts);
    for (const int32_t expert : choice) ++rows[expert];
    std::erase(rows, 0);
    std::ranges::sort(rows);
    // The CPU takes the least chosen, and one expert is shared so that both sides end together.
    double bus = static_cast<double>(rows.size()) * (1 - hit_rate) * bytes / bus_rate;
    double cpu = 0;
    for (const int64_t count : rows) {
      Work work{bytes};
      work.products_of(Multiplier::Int8) = 3 * static_cast<double>(count * layout.width * layout.hidden);
      const double part = std::clamp((bus - cpu) / (limits.seconds_for(work) + bytes / bus_rate), 0.0, 1.0);
      cpu += part * limits.seconds_for(work);
      bus -= part * bytes / bus_rate;
    }
    total += bus;
  }
  return total * kLayers / static_cast<double>(outcome.choices.size());
}

// Returns whether both methods gave the same bits.
bool compare_methods(Accelerator& device, CpuDevice& cpu, const Shape& shape, const CpuLimits& limits) {
  const Weights weights(shape);
  const ExpertLayout layout(weights.sources());
  const std::vector<Outcome> peers = run_peers(device, cpu, shape, weights.sources());
  ExpertBus bus(device, choose_batch_bytes(kExperts * layout.bytes, layout.bytes), {});
  const std::vector<Outcome> ours = run_ours(bus, cpu, shape, weights.sources());

  fmt::println("\n{}: {} layers of {} {} experts of {:.1f} MB, {} used; the bus carries {:.1f} GB/s", shape.name,
               kLayers, kExperts, type_info(shape.type).name, static_cast<double>(layout.bytes) / 1e6, shape.used,
               bus.rates().bus_rate() / 1e9);
  fmt::println("routing  tokens  peers ms   ours ms  ratio  of limit  cached  uploaded  on CPU  prefetched  bits");
  bool same = true;
  for (size_t i = 0; i < kCases.size(); ++i) {
    const ExpertStatistics& uses = ours[i].statistics;
    const auto percent = [&](int64_t part) {
      return 100 * static_cast<double>(part) / static_cast<double>(uses.uses());
    };
    const bool equal = ours[i].last_output == peers[i].last_output;
    same = same && equal;
    fmt::println("{:8} {:6} {:9.3f} {:9.3f} {:6.2f} {:8.0f}% {:6.1f}% {:8.1f}% {:6.1f}% {:10.1f}%  {}",
                 kCases[i].skew == 0 ? "uniform" : "Zipf 1.0", kCases[i].tokens, 1e3 * peers[i].seconds,
                 1e3 * ours[i].seconds, peers[i].seconds / ours[i].seconds,
                 100 * least_seconds(ours[i], layout, bus.rates().bus_rate(), limits) / ours[i].seconds,
                 percent(uses.cached), percent(uses.uploaded), percent(uses.on_cpu), percent(uses.prefetched),
                 equal ? "same" : "DIFFER");
  }
  std::fflush(stdout);
  return same;
}

int time_expert_cache(const std::vector<std::string>& arguments) {
  const int threads = arguments.size() > 1 ? std::stoi(arguments[1]) : default_thread_count();
  const DeviceOffer offer =
      survey_machine({.accelerators = {{arguments.empty() ? "CUDA0" : arguments[0]}}}, threads).devices[1];
  const std::unique_ptr<Accelerator> device = offer.open(offer.available);
  CpuDevice cpu(threads);
  const CpuLimits limits = measure_limits(cpu);
  fmt::println("{} ({}); {} CPU threads read {:.1f} GB/s and multiply {:.0f} G/s in int8", offer.name,
               offer.description, threads, limits.per_second.bytes / 1e9, limits.per_second.products[0] / 1e9);
  bool same = true;
  for (Shape shape : {Shape{"R1", TensorType::Q4_K, 7168, 2048, 8}, Shape{"V4", TensorType::MXFP4, 4096, 2048, 6}}) {
    if (arguments.size() > 2) shape.width = shape.hidden = 256;
    same &= compare_methods(*device, cpu, shape, limits);
  }
  return same ? 0 : 1;
}

}  // namespace
}  // namespace lockstep

int main(int count, char** arguments) {
  try {
    return lockstep::time_expert_cache({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
