#include "planner/constraints.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "format/tensor_names.h"
#include "planner/host_overhead.h"
#include "planner/name_pattern.h"

namespace lockstep {
namespace {

class CompiledRule {
 public:
  CompiledRule(const TensorRule& rule, const Machine& machine)
      : text(fmt::format("-ot {}={}", rule.pattern, rule.device)), pattern_(rule.pattern, text) {
    const auto offer = std::ranges::find(machine.devices, rule.device, &DeviceOffer::name);
    if (offer == machine.devices.end()) {
      fail("{}: no such device is in use; there are {}", text,
           fmt::join(std::views::transform(machine.devices, &DeviceOffer::name), ", "));
    }
    device = static_cast<int>(offer - machine.devices.begin());
  }

  bool matches(std::string_view name) const { return pattern_.matches(name); }

  std::string text;
  int device;
  bool has_effect = false;
  bool has_note = false;

 private:
  NamePattern pattern_;
};

// Tensors that move together.
struct TensorUnit {
  CompiledRule* rule = nullptr;
  const Tensor* matched = nullptr;
  const Tensor* unmatched = nullptr;
};

}  // namespace

std::optional<int> layer_of(const Tensor& tensor, int layers) {
  if (tensor.name.starts_with("output")) return layers;
  if (is_host_table(tensor)) return std::nullopt;
  const int64_t layer = layer_of(tensor.name);
  return layer >= 0 && layer < layers ? std::optional<int>(layer) : std::nullopt;  // later blocks are for drafting
}

std::vector<LayerChoice> apply_rules(const Gguf& file, const ModelOutline& model, const Machine& machine,
                                     const Constraints& constraints, std::vector<std::string>& notes) {
  std::vector<CompiledRule> rules;
  rules.reserve(constraints.rules.size());
  for (const TensorRule& rule : constraints.rules) rules.emplace_back(rule, machine);
  const auto note_once = [&](CompiledRule& rule, const std::string& sentence) {
    if (!std::exchange(rule.has_note, true)) notes.push_back(rule.text + " " + sentence);
  };

  std::map<std::pair<int, bool>, TensorUnit> units;  // by layer, and whether they are its routed experts
  for (const Tensor& tensor : rules.empty() ? std::span<const Tensor>() : file.tensors()) {
    const auto rule = std::ranges::find_if(rules, [&](const CompiledRule& r) { return r.matches(tensor.name); });
    const std::optional<int> layer = layer_of(tensor, model.layers);
    if (rule != rules.end()) rule->has_effect = true;
    if (!layer) {
      if (rule == rules.end() || rule->device == Layout::kCpu) continue;
      notes.push_back(fmt::format("{} leaves {:?} in the file: no device holds it", rule->text, tensor.name));
      continue;
    }
    TensorUnit& unit = units[{*layer, is_routed_experts(tensor.name)}];
    if (rule == rules.end()) {
      unit.unmatched = &tensor;
    } else if (unit.rule == nullptr) {
      unit.rule = &*rule;
      unit.matched = &tensor;
    } else if (unit.rule->device != rule->device) {
      fail(
          "{} and {} part {:?} from {:?}, but a layer's dense tensors share one device, and so do its routed experts"
          "; make each rule match all of either",
          unit.rule->text, rule->text, unit.matched->name, tensor.name);
    }
  }

  std::vector<LayerChoice> choices(model.layers + 1);
  for (int layer = 0; layer < std::min<int64_t>(model.layers, constraints.cpu_expert_layers); ++layer) {
    choices[layer].experts = Layout::kCpu;
  }
  for (const auto& [key, unit] : units) {
    const auto [layer, routed] = key;
    if (unit.rule == nullptr || !constraints.stage.holds(layer)) continue;
    (routed ? choices[layer].experts : choices[layer].device) = unit.rule->device;
    if (unit.unmatched == nullptr) continue;
    note_once(*unit.rule, fmt::format("also moves {:?} and others like it: a layer's {} stay together",
                                      unit.unmatched->name, routed ? "routed experts" : "dense tensors"));
  }
  for (CompiledRule& rule : rules) {
    if (!rule.has_effect) note_once(rule, "does nothing: it matches no tensor that earlier rules have left");
  }
  return choices;
}

}  // namespace lockstep
