#include "placement/divided_experts.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/host_experts.h"
#include "base/error.h"
#include "placement/expert_slots.h"
#include "placement/step_shape.h"

namespace lockstep {
namespace {

// A wave's buffers, and the rows handed out so far.
struct Wave {
  View x;
  View host_x;
  ExpertRows rows;
  double sequel;  // the rows of the step's later waves, as a share of a wave
  int64_t device_rows = 0;
  int64_t host_rows = 0;

  ExpertJob device_job(const ExpertShare& share, const std::byte* weights) {
    return job(share, weights, device_rows, 0);
  }
  ExpertJob host_job(const ExpertShare& share, const std::byte* weights) {
    return job(share, weights, host_rows, rows.device_rows.tokens);
  }

  ExpertJob job(const ExpertShare& share, const std::byte* weights, int64_t& next_row, int64_t first_place) const {
    const ExpertJob made{weights, share.tokens, next_row};
    for (size_t i = 0; i < share.tokens.size(); ++i) {
      rows.places.at(share.tokens[i])[share.slots[i]] = static_cast<int32_t>(first_place + next_row++);
    }
    return made;
  }
};

std::vector<int64_t> row_counts(ExpertShares shares) {
  std::vector<int64_t> counts;
  for (const ExpertShare& share : shares) counts.push_back(std::ssize(share.tokens));
  return counts;
}

int64_t total_rows(ExpertShares shares) {
  const std::vector<int64_t> counts = row_counts(shares);
  return std::reduce(counts.begin(), counts.end());
}

class DividedExperts : public Experts {
 public:
  DividedExperts(ExpertBus& bus, CpuDevice& cpu, std::shared_ptr<HostExperts> host, int64_t slots)
      : bus_(bus),
        device_(bus.device()),
        cpu_(cpu),
        host_(std::move(host)),
        layout_(host_->layout()),
        count_(host_->count()),
        slots_(count_, slots),
        cache_(slots > 0 ? device_.allocate(slots * layout_.bytes) : nullptr) {
    assert(layout_.bytes <= bus.batch_bytes() && slots <= count_);
    host_->will_upload_to(device_);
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

    const ExpertStep step(input.columns(x.width, chosen.width).bits_as<int32_t>(), count_, shape.wave_rows);
    begin_step(step, x.tokens);

    std::array<Accelerator::Mark, 2> summed;
    int64_t later_rows = x.tokens * chosen.width;
    for (int64_t index = 0; index < std::ssize(step.waves()); ++index) {
      const int64_t turn = index % shape.turns;
      device_.wait(summed[turn]);
      float* const buffer = input.at(x.tokens) + turn * shape.turn_floats();
      const View places = View::dense(buffer + shape.wave_rows * x.width, x.tokens, 1, chosen.width);
      later_rows -= total_rows(step.waves()[index]);
      Wave wave{.x = x,
                .host_x = input.columns(0, x.width),
                .rows = {.device_rows = View::dense(on_device, shape.wave_rows, 1, x.width),
                         .host_rows = View::dense(buffer, shape.wave_rows, 1, x.width),
                         .places = places.bits_as<int32_t>(),
                         .weights = weights,
                         .continued = index > 0},
                .sequel = static_cast<double>(later_rows) / static_cast<double>(shape.wave_rows)};
      std::fill_n(wave.rows.places.data, x.tokens * chosen.width, ExpertRows::kAbsent);
      run_wave(step.waves()[index], wave, index == 0 ? other_work : Errand());
      device_.combine(wave.rows, out);
      if (index + shape.turns < std::ssize(step.waves())) summed[turn] = device_.mark(Queue::Operations);
    }
  }

  void prepare() override {
    host_->prepare();
    device_.synchronise();
    std::vector<ExpertShare> first(std::max<int64_t>(1, slots_.size()));
    for (int32_t expert = 0; ExpertShare& share : first) share.expert = expert++;
    Errand none;
    with_weights(first, none, [&](ExpertShares arrived) {
      for (const ExpertShare& share : arrived) {
        if (!slots_.slot_of(share.expert)) prefetch(share.expert);
      }
    });
    device_.synchronise();
  }

 private:
  using Queue = Accelerator::Queue;

  std::byte* slot_address(int32_t slot) const { return cache_.get() + slot * layout_.bytes; }

  // The host hears nothing of the experts that are held here, so that its own cache goes to the others.
  void begin_step(const ExpertStep& step, int64_t tokens) {
    slots_.begin_step(step.rows_by_expert(), tokens);
    std::vector<int64_t> rows(step.rows_by_expert().begin(), step.rows_by_expert().end());
    for (int32_t expert = 0; expert < count_; ++expert) {
      if (slots_.slot_of(expert)) rows[expert] = 0;
    }
    host_->begin_step(rows, tokens);
  }

  // HostExperts::fetch, for a `use` that starts uploads.
  void with_weights(ExpertShares shares, Errand& meanwhile, const HostExperts::Use& use) {
    host_->fetch(shares, meanwhile, [&](ExpertShares arrived) {
      bus_.measure({host_->expert(arrived[0].expert), static_cast<size_t>(layout_.bytes)});
      use(arrived);
      if (!host_->is_permanent()) device_.wait(device_.mark(Queue::Copies));
    });
  }

  void run_wave(ExpertShares shares, Wave& wave, const Errand& other_work) {
    // The held ones, then the others by falling rows: an upload costs the same however many rows it serves.
    const auto is_held = [&](const ExpertShare& share) { return slots_.slot_of(share.expert).has_value(); };
    std::vector<ExpertShare> sorted(shares.begin(), shares.end());
    std::ranges::sort(sorted, std::greater(), [&](const ExpertShare& share) {
      return std::tuple(is_held(share), share.tokens.size(), slots_.score(share.expert));
    });
    const ExpertShares held = ExpertShares(sorted).first(std::ranges::count_if(sorted, is_held));
    Errand at_hand = [&] {
      if (other_work) other_work();
      run_held(held, wave);
    };
    if (held.size() == sorted.size()) return at_hand();
    with_weights(ExpertShares(sorted).subspan(held.size()), at_hand, [&](ExpertShares missing) {
      while (!missing.empty()) missing = run_round(missing, wave, std::exchange(at_hand, nullptr));
    });
  }

  // The bus takes experts from the front and the CPU from the back. Returns those that are left for another round.
  // `at_hand`, if any, queues the accelerator's work that needs no upload.
  ExpertShares run_round(ExpertShares missing, Wave& wave, const Errand& at_hand) {
    const double backlog = bus_.backlog();
    const ExpertRates::Round round = bus_.rates().divide(layout_.bytes, row_counts(missing), backlog, wave.sequel);
    const ExpertShares for_cpu = missing.last(round.on_cpu);
    const ExpertShares left = missing.subspan(round.uploads, missing.size() - round.uploads - round.on_cpu);

    const Stopwatch watch;
    Accelerator::Mark done;
    run_on_cpu(for_cpu, wave, [&] {
      done = run_uploaded(missing.first(round.uploads), wave, at_hand);
      if (wave.sequel > 0 || !left.empty() || backlog > 0 || for_cpu.empty()) return;
      prefetch(
          std::ranges::max(for_cpu, {}, [&](const ExpertShare& share) { return slots_.score(share.expert); }).expert);
    });

    const double due = backlog + static_cast<double>(round.uploads) * bus_.rates().upload_time(layout_.bytes);
    const bool finished = device_.reached(done);
    if (finished || watch.seconds() > due) bus_.rates().observed_device(!finished);
    return left;
  }

  void run_held(ExpertShares shares, Wave& wave) {
    if (shares.empty()) return;
    if (prefetched_) device_.hold(Queue::Operations, *std::exchange(prefetched_, std::nullopt));
    std::vector<ExpertJob> jobs;
    for (const ExpertShare& share : shares)
      jobs.push_back(wave.device_job(share, slot_address(*slots_.slot_of(share.expert))));
    device_.run_experts(layout_, jobs, wave.x, wave.rows.device_rows);
    bus_.statistics().cached += std::ssize(shares);
  }

  // Calls `at_hand` once the bus has work. Returns the mark of the last expert's end.
  Accelerator::Mark run_uploaded(ExpertShares shares, Wave& wave, const Errand& at_hand) {
    if (shares.empty() && at_hand) at_hand();
    Accelerator::Mark done;
    const int64_t batch_size = bus_.batch_bytes() / layout_.bytes;
    for (int64_t first = 0; first < std::ssize(shares); first += batch_size) {
      ExpertBus::Batch& batch = bus_.next_batch();
      std::vector<ExpertJob> jobs;
      for (const ExpertShare& share : shares.subspan(first, std::min(batch_size, std::ssize(shares) - first))) {
        const std::optional<int32_t> slot = slots_.admit(share.expert, ExpertSlots::Price::Nothing);
        std::byte* const target = slot ? slot_address(*slot) : batch.memory.get() + jobs.size() * layout_.bytes;
        bus_.start_upload(host_->expert(share.expert), target, layout_.bytes);
        jobs.push_back(wave.device_job(share, target));
      }
      const Accelerator::Mark arrival = bus_.end_uploads();
      if (first == 0 && at_hand) at_hand();
      device_.hold(Queue::Operations, arrival);
      device_.run_experts(layout_, jobs, wave.x, wave.rows.device_rows);
      done = batch.vacated = device_.mark(Queue::Operations);
    }
    bus_.statistics().uploaded += std::ssize(shares);
    return done;
  }

  void run_on_cpu(ExpertShares shares, Wave& wave, Errand errand) {
    std::vector<ExpertJob> jobs;
    for (const ExpertShare& share : shares) jobs.push_back(wave.host_job(share, host_->expert(share.expert)));
    const Stopwatch watch;
    cpu_.run_experts(layout_, jobs, wave.host_x, wave.rows.host_rows, std::move(errand));
    bus_.rates().measured_cpu(layout_.bytes, std::ssize(jobs), total_rows(shares), watch.seconds());
    bus_.statistics().on_cpu += std::ssize(shares);
  }

  // Uploads an expert for later steps, if it deserves a slot.
  void prefetch(int32_t expert) {
    const std::optional<int32_t> slot = slots_.admit(expert, ExpertSlots::Price::Upload);
    if (!slot) return;
    bus_.start_upload(host_->expert(expert), slot_address(*slot), layout_.bytes);
    prefetched_ = bus_.end_uploads();
    ++bus_.statistics().prefetched;
  }

  ExpertBus& bus_;
  Accelerator& device_;
  CpuDevice& cpu_;
  std::shared_ptr<HostExperts> host_;
  ExpertLayout layout_;
  int64_t count_;
  ExpertSlots slots_;
  Buffer cache_;
  std::optional<Accelerator::Mark> prefetched_;  // an upload that no operation has waited for yet
};

}  // namespace

std::unique_ptr<Experts> load_divided_experts(ExpertBus& bus, CpuDevice& cpu, std::shared_ptr<HostExperts> host,
                                              int64_t slots) {
  return std::make_unique<DividedExperts>(bus, cpu, std::move(host), slots);
}

}  // namespace lockstep
