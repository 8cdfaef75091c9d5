#include "placement/divided_experts.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/packed_experts.h"
#include "base/error.h"
#include "placement/expert_slots.h"
#include "placement/expert_step.h"

namespace lockstep {
namespace {

using Shares = std::span<const ExpertShare>;

// A wave's buffers, and the rows handed out so far: first the accelerator's, then the CPU's.
struct Wave {
  View x;
  View host_x;
  ExpertRows rows;
  int64_t next_row = 0;

  // `first_row` is the number of the first row of the buffer that the job writes.
  ExpertJob job(const ExpertShare& share, const std::byte* weights, int64_t first_row = 0) {
    const ExpertJob made{weights, share.tokens, next_row - first_row};
    for (size_t i = 0; i < share.tokens.size(); ++i) {
      rows.places.at(share.tokens[i])[share.slots[i]] = static_cast<int32_t>(next_row++);
    }
    return made;
  }
};

class DividedExperts : public Experts {
 public:
  DividedExperts(ExpertBus& bus, CpuDevice& cpu, const ExpertSources& sources, int64_t slots)
      : bus_(bus),
        device_(bus.device()),
        cpu_(cpu),
        layout_(sources),
        count_(sources.gate.groups),
        packed_(cpu, sources),
        slots_(count_, slots),
        cache_(slots > 0 ? device_.allocate(slots * layout_.bytes) : nullptr) {
    assert(layout_.bytes <= bus.batch_bytes() && slots <= count_);
  }

  ~DividedExperts() override {
    try {
      device_.synchronise();  // an upload may still be reading the experts
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed reads nothing more
    }
  }

  void mix(View x, IndexView chosen, View weights, View out) override {
    mix_beside(x, chosen, weights, out, [] {});
  }

  void mix_beside(View x, IndexView chosen, View weights, View out, const std::function<void()>& other_work) override {
    if (x.tokens == 0) return other_work();
    const Scratch::Scope scope(device_.scratch());
    const StepShape shape(x.tokens, chosen.width, x.width, bus_.wave_rows());
    auto* const on_device = device_.scratch().take<float>(shape.device_floats());
    auto* const on_host = reinterpret_cast<float*>(bus_.pinned(shape.pinned_bytes()));

    // The step's one wait. After it, nothing that is queued reads the cache or the pinned memory.
    const View joined = View::dense(on_device, x.tokens, 1, shape.input_width());
    const View input = View::dense(on_host, x.tokens, 1, shape.input_width());
    device_.copy(x, joined.columns(0, x.width));
    device_.copy(chosen.bits_as<float>(), joined.columns(x.width, chosen.width));
    device_.download(joined.data, input.data, 4 * x.tokens * shape.input_width());
    other_work();

    const ExpertStep step(input.columns(x.width, chosen.width).bits_as<int32_t>(), count_, shape.wave_rows);
    make_ready(step.experts());
    slots_.begin_step(step.rows_by_expert(), x.tokens);

    std::array<Accelerator::Mark, 2> summed;
    for (int64_t index = 0; index < std::ssize(step.waves()); ++index) {
      const int64_t turn = index % shape.turns;
      device_.wait(summed[turn]);
      float* const buffer = input.at(x.tokens) + turn * shape.turn_floats();
      const View places = View::dense(buffer + shape.wave_rows * x.width, x.tokens, 1, chosen.width);
      Wave wave{.x = x,
                .host_x = input.columns(0, x.width),
                .rows = {.device_rows = View::dense(on_device, shape.wave_rows, 1, x.width),
                         .host_rows = View::dense(buffer, shape.wave_rows, 1, x.width),
                         .places = places.bits_as<int32_t>(),
                         .weights = weights,
                         .continued = index > 0}};
      std::fill_n(wave.rows.places.data, x.tokens * chosen.width, ExpertRows::kAbsent);
      run_wave(step.waves()[index], wave, index + 1 == std::ssize(step.waves()));
      device_.combine(wave.rows, out);
      if (index + shape.turns < std::ssize(step.waves())) summed[turn] = device_.mark(Queue::Operations);
    }
  }

  void prepare() override {
    std::vector<int32_t> all(count_);
    std::iota(all.begin(), all.end(), 0);
    make_ready(all);
    device_.synchronise();
    for (const int32_t expert : all) {
      if (!slots_.slot_of(expert)) prefetch(expert);
    }
    device_.synchronise();
  }

 private:
  using Queue = Accelerator::Queue;

  std::byte* slot_address(int32_t slot) const { return cache_.get() + slot * layout_.bytes; }

  void make_ready(std::span<const int32_t> experts) {
    packed_.pack(experts);
    if (!pinned_) pinned_ = device_.pin(packed_.storage());
    bus_.measure({packed_.expert(experts[0]), static_cast<size_t>(layout_.bytes)});
  }

  void run_wave(Shares shares, Wave& wave, bool is_last) {
    // The held ones, then the others by falling rows: an upload costs the same however many rows it serves.
    std::vector<ExpertShare> sorted(shares.begin(), shares.end());
    std::ranges::sort(sorted, std::greater(), [&](const ExpertShare& share) {
      return std::tuple(slots_.slot_of(share.expert).has_value(), share.tokens.size(), slots_.score(share.expert));
    });
    std::vector<int64_t> missing_rows;
    for (const ExpertShare& share : sorted) {
      if (!slots_.slot_of(share.expert)) missing_rows.push_back(std::ssize(share.tokens));
    }
    const Shares missing = Shares(sorted).last(missing_rows.size());
    const double backlog = bus_.backlog();
    const int64_t uploads = bus_.rates().worth_uploading(layout_.bytes, missing_rows, backlog);
    const Shares for_cpu = missing.subspan(uploads);

    const Stopwatch watch;
    run_held(Shares(sorted).first(sorted.size() - missing.size()), wave);
    const Accelerator::Mark done = run_uploaded(missing.first(uploads), wave);
    if (is_last && backlog == 0 && !for_cpu.empty()) {
      prefetch(
          std::ranges::max(for_cpu, {}, [&](const ExpertShare& share) { return slots_.score(share.expert); }).expert);
    }
    if (missing.empty()) return;
    run_on_cpu(for_cpu, wave);

    const double due = backlog + static_cast<double>(uploads) * bus_.rates().upload_time(layout_.bytes);
    const bool finished = device_.reached(done);
    if (finished || watch.seconds() > due) bus_.rates().observed_device(!finished);
  }

  void run_held(Shares shares, Wave& wave) {
    if (shares.empty()) return;
    if (prefetched_) device_.hold(Queue::Operations, *std::exchange(prefetched_, std::nullopt));
    std::vector<ExpertJob> jobs;
    for (const ExpertShare& share : shares)
      jobs.push_back(wave.job(share, slot_address(*slots_.slot_of(share.expert))));
    device_.run_experts(layout_, jobs, wave.x, wave.rows.device_rows);
    bus_.statistics().cached += std::ssize(shares);
  }

  // Returns the mark of the last one's end.
  Accelerator::Mark run_uploaded(Shares shares, Wave& wave) {
    Accelerator::Mark done;
    const int64_t batch_size = bus_.batch_bytes() / layout_.bytes;
    for (int64_t first = 0; first < std::ssize(shares); first += batch_size) {
      ExpertBus::Batch& batch = bus_.next_batch();
      std::vector<ExpertJob> jobs;
      for (const ExpertShare& share : shares.subspan(first, std::min(batch_size, std::ssize(shares) - first))) {
        const std::optional<int32_t> slot = slots_.admit(share.expert, ExpertSlots::Price::Nothing);
        std::byte* const target = slot ? slot_address(*slot) : batch.memory.get() + jobs.size() * layout_.bytes;
        bus_.start_upload(packed_.expert(share.expert), target, layout_.bytes);
        jobs.push_back(wave.job(share, target));
      }
      device_.hold(Queue::Operations, bus_.end_uploads());
      device_.run_experts(layout_, jobs, wave.x, wave.rows.device_rows);
      done = batch.vacated = device_.mark(Queue::Operations);
    }
    bus_.statistics().uploaded += std::ssize(shares);
    return done;
  }

  void run_on_cpu(Shares shares, Wave& wave) {
    const int64_t first_row = wave.next_row = wave.rows.device_rows.tokens;
    std::vector<ExpertJob> jobs;
    for (const ExpertShare& share : shares) jobs.push_back(wave.job(share, packed_.expert(share.expert), first_row));
    const Stopwatch watch;
    if (!jobs.empty()) cpu_.run_experts(layout_, jobs, wave.host_x, wave.rows.host_rows);
    bus_.rates().measured_cpu(layout_.bytes, std::ssize(jobs), wave.next_row - first_row, watch.seconds());
    bus_.statistics().on_cpu += std::ssize(shares);
  }

  // Uploads an expert for later steps, if it deserves a slot.
  void prefetch(int32_t expert) {
    const std::optional<int32_t> slot = slots_.admit(expert, ExpertSlots::Price::Upload);
    if (!slot) return;
    bus_.start_upload(packed_.expert(expert), slot_address(*slot), layout_.bytes);
    prefetched_ = bus_.end_uploads();
    ++bus_.statistics().prefetched;
  }

  ExpertBus& bus_;
  Accelerator& device_;
  CpuDevice& cpu_;
  ExpertLayout layout_;
  int64_t count_;
  PackedExperts packed_;
  std::optional<Buffer> pinned_;  // once it has been tried
  ExpertSlots slots_;
  Buffer cache_;
  std::optional<Accelerator::Mark> prefetched_;  // an upload that no operation has waited for yet
};

}  // namespace

std::unique_ptr<Experts> load_divided_experts(ExpertBus& bus, CpuDevice& cpu, const ExpertSources& sources,
                                              int64_t slots) {
  return std::make_unique<DividedExperts>(bus, cpu, sources, slots);
}

}  // namespace lockstep
