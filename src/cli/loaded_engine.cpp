#include "cli/loaded_engine.h"

#include <map>

#include "backend/cpu/cpu_device.h"
#include "base/log.h"
#include "cli/output.h"
#include "cli/placement_flags.h"

namespace lockstep {
namespace {

constexpr int64_t kMostThreads = 1024;

Flag cache_type_flag(std::string names, const std::string& what, TensorType& variable) {
  const auto set = [&variable](const std::string& name) {
    const std::map<std::string, TensorType> types = {
        {"f16", TensorType::F16}, {"f32", TensorType::F32}, {"q8_0", TensorType::Q8_0}, {"q4_0", TensorType::Q4_0}};
    if (!types.contains(name)) fail("{:?} is not a cache type; use f16, f32, q8_0 or q4_0", name);
    variable = types.at(name);
  };
  return {std::move(names), "TYPE", "How " + what + " are cached: f16 (default), f32, q8_0 or q4_0", set};
}

Flag chunk_flag(std::string names, std::string help, int64_t& variable) {
  return {std::move(names), "N", std::move(help),
          [&variable](const std::string& value) { variable = parse_integer(value, 1, INT32_MAX); }};
}

// Habit brings these flags from engines that have no cache of experts.
void note_unused_memory(const Plan& plan) {
  for (int layer = 0; layer < plan.model.layers; ++layer) {
    const Layout::Layer place = plan.layout.layer(layer);
    const ModelOutline::Experts& experts = plan.model.experts[layer];
    const DeviceOffer& offer = plan.machine.devices[place.device];
    const int64_t unused = offer.available - plan.uses[place.device].total();
    if (!place.divided || place.slots > 0 || unused < experts.count * experts.bytes) continue;
    log_line(
        "the flags keep experts in RAM and leave {} of {} unused; without -ot, --cpu-moe, --n-cpu-moe and "
        "--expert-cache it holds experts",
        size_text(unused), offer.name);
    return;
  }
}

}  // namespace

void ModelOptions::declare(Flags& flags) {
  choice.declare(flags);
  flags.integer("-t,--threads", threads, -1, kMostThreads, "Threads; 0 for one on each core");
  flags.integer("-c,--ctx-size", context_tokens, 0, INT32_MAX,
                "The most tokens in a sequence; 0 for all that the model and the memory allow, up to 32768");
  flags.add(chunk_flag("-b,--batch-size", "The most tokens in one pass (default: 2048)", batch_tokens));
  flags.add(chunk_flag("-ub,--ubatch-size", "The same; of the two, the smaller counts", micro_batch_tokens));
  flags.add(cache_type_flag("-ctk,--cache-type-k", "keys", cache_types.keys));
  flags.add(cache_type_flag("-ctv,--cache-type-v", "values", cache_types.values));
  declare_placement_flags(flags, machine, constraints);
}

int ModelOptions::thread_count() const { return threads > 0 ? static_cast<int>(threads) : default_thread_count(); }

Plan ModelOptions::plan(const Gguf& file) const {
  Workload workload{cache_types, context_tokens, EngineOptions().chunk_tokens, sequences, snapshots};
  const auto [smaller, larger] = std::minmax(batch_tokens, micro_batch_tokens);
  if (larger > 0) workload.chunk_tokens = smaller > 0 ? smaller : larger;
  const auto make = takes_fewer_sequences ? make_plan_for_up_to : make_plan;
  Plan made = make(file, survey_machine(machine, thread_count()), workload, constraints);
  for (const std::string& note : made.notes) log_line("{}", printable(note));
  if (made.refusal.empty()) note_unused_memory(made);
  return made;
}

LoadedEngine::LoadedEngine(const ModelOptions& options)
    : file(options.choice.resolve()),
      plan(options.plan(file)),
      placement(open_plan(plan)),
      model(file, *placement, options.cache_types),
      engine(model, plan.engine_options()) {
  if (options.context_tokens > model.context_length()) {
    log_line("the model was trained for {} tokens; beyond them its text may be poor", model.context_length());
  }
}

}  // namespace lockstep
