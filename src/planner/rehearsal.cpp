#include "planner/rehearsal.h"

#include <map>
#include <numeric>

#include "engine/engine.h"
#include "model/pass.h"
#include "placement/expert_bus.h"
#include "placement/expert_reader.h"
#include "placement/step_shape.h"
#include "planner/counting_device.h"
#include "planner/host_overhead.h"
#include "planner/stage_placement.h"

namespace lockstep {
namespace {

// Takes what divided experts take, if either side should get a whole wave.
class CountedDivision : public Experts {
 public:
  CountedDivision(CountingDevice& device, CountingDevice& cpu, const ExpertSources& sources, int64_t& pinned_bytes)
      : device_(device), cpu_(cpu), layout_(sources), pinned_bytes_(pinned_bytes) {}

  void mix(View x, IndexView chosen, View weights, View out) override {
    mix_beside(x, chosen, weights, out, [] {});
  }

  void mix_beside(View x, IndexView chosen, View /*weights*/, View /*out*/,
                  const std::function<void()>& other_work) override {
    const Scratch::Scope scope(device_.scratch());
    const StepShape shape(x.tokens, chosen.width, x.width, DivisionOptions().wave_rows);
    device_.scratch().take<float>(shape.device_floats());
    pinned_bytes_ = std::max(pinned_bytes_, shape.pinned_bytes());
    other_work();
    for (CountingDevice* side : {&device_, &cpu_}) {
      side->count_temporaries(
          [&](Scratch& scratch) { side->footprint().run_experts(scratch, layout_, shape.wave_rows); });
    }
  }

 private:
  CountingDevice& device_;
  CountingDevice& cpu_;
  ExpertLayout layout_;
  int64_t& pinned_bytes_;
};

std::vector<std::unique_ptr<Device>> counting_devices(std::span<const DeviceOffer> offers) {
  std::vector<std::unique_ptr<Device>> devices;
  for (const DeviceOffer& offer : offers)
    devices.push_back(std::make_unique<CountingDevice>(offer.name, *offer.footprint));
  return devices;
}

class RehearsalPlacement : public SplitPlacement {
 public:
  RehearsalPlacement(std::span<const DeviceOffer> offers, const Layout& layout)
      : SplitPlacement(layout, counting_devices(offers)), cache_bytes(offers.size()), pinned_bytes(offers.size()) {}

  bool is_rehearsal() const override { return true; }
  CountingDevice& counter(int number) const { return static_cast<CountingDevice&>(numbered(number)); }

  std::unique_ptr<Experts> load_experts(int layer, const ExpertSources& sources) override {
    if (layer >= std::ssize(experts)) experts.resize(layer + 1);
    experts[layer] = {sources.gate.groups, ExpertLayout(sources).bytes, are_quantised(sources)};
    return SplitPlacement::load_experts(layer, sources);
  }

  std::vector<ModelOutline::Experts> experts;
  std::vector<int64_t> cache_bytes;
  std::vector<int64_t> pinned_bytes;
  int64_t staging_bytes = 0;

 private:
  std::unique_ptr<Experts> load_on_cpu(int layer, const ExpertSources& sources) override {
    if (const std::optional<Layout::Streaming>& streaming = layout().streaming) {
      int64_t& bytes = cache_bytes[Layout::kCpu];
      if (bytes == 0) bytes = streaming->buffers * streaming->buffer_bytes;
      bytes += streaming->slots[layer] * ExpertLayout(sources).bytes;
      staging_bytes = std::max(staging_bytes, ExpertReader::staging_bytes(streaming->buffers, sources));
    }
    return counter(Layout::kCpu).load_experts(sources);
  }

  std::unique_ptr<Experts> load_divided(int layer, const ExpertSources& sources) override {
    const Layout::Layer place = layout().layer(layer);
    CountingDevice& device = counter(place.device);
    int64_t& bytes = cache_bytes[place.device];
    if (bytes == 0) bytes = 2 * device.footprint().allocation(layout().batch_bytes[place.device]);
    if (place.slots > 0) bytes += device.footprint().allocation(place.slots * ExpertLayout(sources).bytes);
    device.kernels().divided_experts.insert(types_of(sources));
    load_on_cpu(layer, sources);
    return std::make_unique<CountedDivision>(device, counter(Layout::kCpu), sources, pinned_bytes[place.device]);
  }
};

// The last chunk of the longest sequence, with all its logits.
Sequence take_largest_pass(const Model& model, const Workload& workload) {
  const int64_t chunk =
      std::min({workload.chunk_tokens, workload.context_tokens * workload.sequences, kLongestContext});
  const int64_t end = std::clamp(workload.context_tokens, chunk, kLongestContext);
  const int64_t first = end - chunk;
  Sequence sequence(model.streams());
  sequence.append(std::vector<Token>(first));
  for (int index = 0; index < std::ssize(model.streams()); ++index) {
    const StreamSpec& spec = model.streams()[index];
    sequence.stream(index).restart(spec.first_needed(first));
    sequence.stream(index).extend(spec, spec.rows_after(first));
  }
  const Schedule schedule(sequence, model.layers(), end, first);
  sequence.append(std::vector<Token>(chunk));
  const Run run{&sequence, &schedule, first, end};
  Pass(model, {&run, 1}).run({}, {});
  return sequence;
}

// The most pages that a tail takes over all sequences and their snapshots.
struct TailPages {
  int64_t resting;
  int64_t added_in_pass;
};

TailPages count_tail_pages(const StreamSpec& spec, const Workload& workload) {
  const int64_t snapshots = std::min(kMostSnapshots, workload.context_tokens / kSnapshotInterval + workload.snapshots);
  const int64_t rows = spec.reach + spec.group - 1 + kRollbackReserve;
  // The first row is `reach` before the start of a group, which limits how late in a page it can be.
  const int64_t step = std::gcd(spec.group, kPageRows);
  const int64_t reached = kPageRows - step + round_up(spec.reach, step) - spec.reach + rows;
  const int64_t spanned = ceil_div(reached, kPageRows);
  // A draft's rows stay in every layer until it is verified.
  const int64_t drafting = ceil_div(reached + workload.drafted, kPageRows);
  // A sequence shares all pages with its snapshots but the last of each.
  const int64_t distinct = workload.sequences * (ceil_div(workload.context_tokens, kPageRows) + snapshots);
  const int64_t resting = std::min(workload.sequences * (drafting + snapshots * spanned), distinct);
  return {resting, std::min(ceil_div(workload.chunk_tokens, kPageRows) + workload.sequences - 1, distinct - resting)};
}

int64_t state_bytes(const CountingDevice& device, const Sequence& sequence, const Workload& workload) {
  const auto page_bytes = [&](const StreamSpec& spec) { return device.footprint().allocation(spec.page_size()); };
  const auto history_bytes = [&](const StreamSpec& spec) {
    return workload.sequences * ceil_div(spec.rows_after(workload.context_tokens), kPageRows) * page_bytes(spec);
  };
  int64_t resting = 0;
  int64_t most_added = 0;
  std::map<int, int64_t> added;  // by layer; only one layer's tails at a time hold a whole chunk
  for (const StreamSpec& spec : sequence.specs()) {
    if (spec.device != &device) continue;
    if (spec.is_tail()) {
      const TailPages pages = count_tail_pages(spec, workload);
      resting += pages.resting * page_bytes(spec);
      most_added = std::max(most_added, added[spec.layer] += pages.added_in_pass * page_bytes(spec));
    } else {
      resting += history_bytes(spec);
    }
  }
  for (const Sequence::Mirror& mirror : sequence.mirrors()) {
    if (mirror.device == &device) resting += history_bytes(sequence.specs()[mirror.stream]);
  }
  return resting + most_added;
}

// Of the prefix cache's largest file, which has the tails and the history of a page and a rollback reserve.
int64_t cache_file_bytes(std::span<const StreamSpec> specs) {
  int64_t bytes = 0;
  for (const StreamSpec& spec : specs) {
    const int64_t rows = spec.is_tail() ? spec.reach + spec.group + kRollbackReserve
                                        : ceil_div(kPageRows + kRollbackReserve, spec.group);
    bytes += rows * spec.row_size();
  }
  return bytes;
}

}  // namespace

ModelOutline outline_model(const Gguf& file, CacheTypes cache_types) {
  const DeviceOffer cpu{.footprint = std::make_shared<Footprint>()};
  RehearsalPlacement placement({&cpu, 1}, {});
  const Model model(file, placement, cache_types);
  placement.experts.resize(model.layers() + 1);
  return {model.layers(), model.context_length(), placement.experts};
}

std::vector<DeviceUse> rehearse(const Gguf& file, const Machine& machine, const Layout& layout,
                                const Workload& workload) {
  auto own = std::make_unique<RehearsalPlacement>(machine.devices, layout);
  const RehearsalPlacement& placement = *own;
  StagePlacement<> stage(std::move(own));
  const Model model(file, stage, workload.cache_types);
  std::vector<DeviceUse> uses(machine.devices.size());
  for (int number = 0; number < std::ssize(uses); ++number) {
    uses[number].weights = placement.counter(number).allocated();
    placement.counter(number).take_largest_transfer();
  }

  const Sequence sequence = take_largest_pass(model, workload);
  DeviceUse& host = uses[Layout::kCpu];
  int64_t largest_transfer = 0;
  for (int number = 0; number < std::ssize(uses); ++number) {
    if (!layout.uses(number)) continue;
    CountingDevice& device = placement.counter(number);
    DeviceUse& use = uses[number];
    use.experts = device.expert_bytes();
    use.expert_cache = placement.cache_bytes[number];
    use.state = state_bytes(device, sequence, workload);
    use.scratch = device.scratch().peak();
    use.other = device.footprint().fixed_bytes() + device.footprint().allocation(use.scratch) - use.scratch;
    use.kernels = device.kernels();
    host.other += device.footprint().fixed_host_bytes() + placement.pinned_bytes[number];
    largest_transfer = std::max(largest_transfer, device.take_largest_transfer());
  }
  if (layout.streaming) host.experts_on_disk = std::exchange(host.experts, 0);
  host.other += placement.staging_bytes;
  if (layout.stage.holds(0)) host.weights += host_table_bytes(file);
  if (layout.stage.processes > 1) host.other += message_bytes(file, workload);
  host.other += largest_transfer + program_bytes(file, machine.threads, workload, !host.kernels.indexers.empty());
  host.other += packing_bytes(host.experts, model.layers(), machine.threads);
  // Those who take snapshots cache prefixes, and may read one file while they write another.
  if (workload.snapshots > 0) host.other += 2 * cache_file_bytes(model.streams());
  return uses;
}

}  // namespace lockstep
