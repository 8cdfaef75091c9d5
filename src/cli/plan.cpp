#include "cli/plan.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/loaded_engine.h"
#include "cli/output.h"

namespace lockstep {
namespace {

struct PlanFlags {
  ModelOptions model;
  bool json = false;

  void declare(Flags& flags) {
    model.declare(flags);
    model.machine.may_imagine = true;
    flags.integer("-np,--parallel", model.sequences, 1, 1024, "Sequences that are kept at once");
    flags.toggle("--json", json, "Bytes for each device, as JSON");
  }
};

constexpr std::array<std::pair<std::string_view, int64_t DeviceUse::*>, 6> kUseParts = {{
    {"weights", &DeviceUse::weights},
    {"experts", &DeviceUse::experts},
    {"expert_cache", &DeviceUse::expert_cache},
    {"state", &DeviceUse::state},
    {"scratch", &DeviceUse::scratch},
    {"other", &DeviceUse::other},
}};

// What one device holds of the layers.
struct Holdings {
  std::vector<int> layers;
  std::vector<int> expert_layers;
  bool output;
  int64_t cache_slots = 0;
  int64_t cacheable_experts = 0;

  Holdings(const Plan& plan, int device) : output(plan.layout.layer(plan.model.layers).device == device) {
    for (int index = 0; index < plan.model.layers; ++index) {
      if (!plan.layout.stage.holds(index)) continue;
      const Layout::Layer layer = plan.layout.layer(index);
      if (layer.device == device) layers.push_back(index);
      if (layer.experts == device && plan.model.experts[index].count > 0) expert_layers.push_back(index);
      const bool streamed = device == Layout::kCpu && layer.experts == device && plan.layout.streaming;
      if (!streamed && (layer.device != device || !layer.divided)) continue;
      cache_slots += streamed ? plan.layout.streaming->slots[index] : layer.slots;
      cacheable_experts += plan.model.experts[index].count;
    }
  }
};

// "0-2, 7"
std::string ranges_text(const std::vector<int>& numbers) {
  std::string text;
  for (size_t first = 0, end = 0; first < numbers.size(); first = end) {
    for (++end; end < numbers.size() && numbers[end] == numbers[end - 1] + 1;) ++end;
    text += fmt::format("{}{}", first > 0 ? ", " : "", numbers[first]);
    if (end - first > 1) text += fmt::format("-{}", numbers[end - 1]);
  }
  return text.empty() ? "none" : text;
}

std::string plan_table(const Plan& plan) {
  std::string text = fmt::format("context {}, batch {}, sequences {}\n", plan.workload.context_tokens,
                                 plan.workload.chunk_tokens, plan.workload.sequences);
  for (int device = 0; device < std::ssize(plan.uses); ++device) {
    const DeviceOffer& offer = plan.machine.devices[device];
    const DeviceUse& use = plan.uses[device];
    const Holdings holdings(plan, device);
    const std::array<std::string, kUseParts.size()> remarks = {
        "layers " + ranges_text(holdings.layers) + (holdings.output ? "; output" : ""),
        "layers " + ranges_text(holdings.expert_layers),
        fmt::format("holds {} of {} experts", holdings.cache_slots, holdings.cacheable_experts)};
    text += fmt::format("\n{}\n", offer.name);
    for (size_t i = 0; i < kUseParts.size(); ++i) {
      const auto& [name, part] = kUseParts[i];
      if (use.*part == 0) continue;
      std::string label(name);
      std::ranges::replace(label, '_', ' ');
      text +=
          fmt::format("  {:<12} {:>10}{}{}\n", label, size_text(use.*part), remarks[i].empty() ? "" : "  ", remarks[i]);
    }
    text += fmt::format("  {:<12} {:>10}  of {} ({})\n", "total", size_text(use.total()), size_text(offer.available),
                        printable(offer.description));
    if (use.experts_on_disk == 0) continue;
    text += fmt::format("  {:<12} {:>10}  experts of {}\n", "on disk", size_text(use.experts_on_disk), remarks[1]);
  }
  return text;
}

int show_plan(const PlanFlags& options) {
  const Plan plan = options.model.plan(Gguf(options.model.choice.resolve()));
  write_output(options.json ? plan_json(plan) : plan_table(plan));
  if (!plan.refusal.empty()) throw Error(plan.refusal);
  return 0;
}

}  // namespace

std::string plan_json(const Plan& plan) {
  nlohmann::ordered_json report = {{"fits", plan.refusal.empty()},
                                   {"total_host_bytes", plan.uses[Layout::kCpu].total()},
                                   {"context", plan.workload.context_tokens},
                                   {"batch", plan.workload.chunk_tokens},
                                   {"sequences", plan.workload.sequences}};
  for (int device = 0; device < std::ssize(plan.uses); ++device) {
    const Holdings holdings(plan, device);
    nlohmann::ordered_json entry = {{"name", plan.machine.devices[device].name},
                                    {"budget_bytes", plan.machine.devices[device].available},
                                    {"total_bytes", plan.uses[device].total()}};
    for (const auto& [name, part] : kUseParts) entry[std::string(name) + "_bytes"] = plan.uses[device].*part;
    entry["experts_on_disk_bytes"] = plan.uses[device].experts_on_disk;
    entry["layers"] = holdings.layers;
    entry["output"] = holdings.output;
    entry["expert_layers"] = holdings.expert_layers;
    entry["cached_experts"] = holdings.cache_slots;
    report["devices"].push_back(entry);
  }
  return report.dump(2) + "\n";
}

Command plan_command() {
  return make_command(
      "plan", "Show what would go where, from the file's headers alone, here or with any --ram and --vram", show_plan);
}

}  // namespace lockstep
