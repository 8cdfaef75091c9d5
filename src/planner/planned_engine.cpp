#include "planner/planned_engine.h"

#include <map>

#include "backend/cpu/cpu_device.h"
#include "base/error.h"
#include "base/log.h"
#include "base/split.h"
#include "base/thread_count.h"
#include "engine/draft_policy.h"

namespace lockstep {
namespace {

// A plan takes time in proportion to the pass that it rehearses. Cutting a longer one changes no bit.
constexpr int64_t kLongestPass = 32768;

// Habit brings these flags from engines that have no cache of experts.
void note_unused_memory(const Plan& plan, const NoteSink& note) {
  for (int layer = 0; layer < plan.model.layers; ++layer) {
    const Layout::Layer place = plan.layout.layer(layer);
    const ModelOutline::Experts& experts = plan.model.experts[layer];
    const DeviceOffer& offer = plan.machine.devices[place.device];
    const int64_t unused = offer.available - plan.uses[place.device].total();
    if (!place.divided || place.slots > 0 || unused < experts.count * experts.bytes) continue;
    note(
        fmt::format("the flags keep experts in RAM and leave {} of {} unused; without -ot, --cpu-moe, --n-cpu-moe and "
                    "--expert-cache it holds experts",
                    size_text(unused), offer.name));
    return;
  }
}

void note_streaming(const Plan& plan, const NoteSink& note) {
  const DeviceUse& host = plan.uses[Layout::kCpu];
  const DeviceOffer& offer = plan.machine.devices[Layout::kCpu];
  if (host.experts_on_disk == 0) return;
  note(fmt::format("{} of experts do not fit in {} ({}), so they are read from the disk through a cache of {}",
                   size_text(host.experts_on_disk), size_text(offer.available), offer.description,
                   size_text(host.expert_cache)));
}

}  // namespace

int PlanOptions::thread_count() const { return threads > 0 ? static_cast<int>(threads) : default_thread_count(); }

int64_t PlanOptions::pass_tokens() const {
  const auto [smaller, larger] = std::minmax(batch_tokens, micro_batch_tokens);
  if (larger == 0) return EngineOptions().chunk_tokens;
  return std::min(smaller > 0 ? smaller : larger, kLongestPass);
}

Workload PlanOptions::workload() const {
  return {cache_types, context_tokens, pass_tokens(), sequences, snapshots, kMostDraftedTokens};
}

void PlanOptions::set_workload(const Workload& workload) {
  cache_types = workload.cache_types;
  context_tokens = workload.context_tokens;
  batch_tokens = micro_batch_tokens = workload.chunk_tokens;
  sequences = workload.sequences;
  snapshots = workload.snapshots;
}

Plan PlanOptions::plan(const Gguf& file, const NoteSink& note) const {
  if (others != nullptr) return others->plan(file, *this, note);
  const auto make = takes_fewer_sequences ? make_plan_for_up_to : make_plan;
  Machine found = survey_machine(machine, thread_count());
  DeviceOffer& host = found.devices[Layout::kCpu];
  host.available = std::max<int64_t>(0, host.available - own_host_bytes);
  Plan made = make(file, std::move(found), workload(), constraints);
  if (batch_tokens == 0 && micro_batch_tokens == 0) made = with_longer_chunks(file, std::move(made));
  for (const std::string& sentence : made.notes) note(sentence);
  if (!made.refusal.empty()) return made;
  note_unused_memory(made, note);
  note_streaming(made, note);
  return made;
}

Plan PlanOptions::refit(const Gguf& file, const Plan& plan, const Workload& workload) const {
  if (others != nullptr && plan.refusal.empty()) others->refit_experts(workload);
  return refit_experts(file, plan, workload);
}

std::unique_ptr<Placement> PlanOptions::whole_placement(std::unique_ptr<LivePlacement> own, const Plan& plan) const {
  return others != nullptr ? others->join(std::move(own), plan) : std::move(own);
}

int64_t spare_for_state(const Plan& plan, int device) {
  return device == Layout::kCpu ? plan.machine.devices[device].available - plan.uses[device].total() : 0;
}

TensorType cache_type_named(const std::string& name) {
  const std::map<std::string, TensorType> types = {
      {"f16", TensorType::F16}, {"f32", TensorType::F32}, {"q8_0", TensorType::Q8_0}, {"q4_0", TensorType::Q4_0}};
  if (!types.contains(name)) fail("{:?} is not a cache type; use f16, f32, q8_0 or q4_0", name);
  return types.at(name);
}

std::vector<std::string> accelerators_named(std::string_view list) {
  return list == "none" ? std::vector<std::string>() : split_at(list, ",");
}

PlannedEngine::PlannedEngine(const std::filesystem::path& path, const PlanOptions& options, const NoteSink& note)
    : file(path),
      plan(options.plan(file, note)),
      others(options.others),
      whole_placement([&] {
        std::unique_ptr<LivePlacement> own = open_plan(plan);
        placement = own.get();
        return options.whole_placement(std::move(own), plan);
      }()),
      model(file, *whole_placement, options.cache_types),
      engine(model, plan.engine_options()) {
  if (options.context_tokens > model.context_length()) {
    note(fmt::format("the model was trained for {} tokens; beyond them its text may be poor", model.context_length()));
  }
}

std::vector<StateBudget> PlannedEngine::state_budgets() const {
  std::vector<StateBudget> budgets = others != nullptr ? others->state_budgets() : std::vector<StateBudget>();
  for (int device = 0; device < std::ssize(plan.uses); ++device) {
    const int64_t planned = plan.uses[device].state;
    if (planned > 0) budgets.push_back({&placement->numbered(device), planned, spare_for_state(plan, device)});
  }
  return budgets;
}

}  // namespace lockstep
