#include "cli/placement_flags.h"

#include <charconv>

#include "base/split.h"
#include "planner/planned_engine.h"

namespace lockstep {
namespace {

std::vector<double> parse_shares(std::string_view text) {
  std::vector<double> shares;
  for (const std::string& item : split_at(text, ",/")) {
    double share = -1;
    const char* end = std::from_chars(item.data(), item.data() + item.size(), share).ptr;
    if (end != item.data() + item.size() || !(share >= 0 && share <= 1e15))
      fail("{:?} is not a list of shares such as 3,1", text);
    shares.push_back(share);
  }
  return shares;
}

// A comma ends a rule only after its device, so that a pattern can hold "{1,2}".
void add_rules(std::string_view text, std::vector<TensorRule>& rules) {
  std::string pending;
  for (const std::string& item : split_at(text, ",")) {
    pending += item;
    const size_t equals = pending.rfind('=');
    const bool ends = equals != std::string::npos && equals > 0 && equals + 1 < pending.size() &&
                      pending.find_first_of("(){}[]", equals) == std::string::npos;
    if (ends) rules.push_back({pending.substr(0, equals), pending.substr(equals + 1)});
    ends ? pending.clear() : pending.push_back(',');
  }
  if (!pending.empty()) fail("{:?} is not of the form REGEX=DEVICE", text);
}

std::optional<int64_t> parse_layer_count(const std::string& text) {
  if (text == "auto" || text == "-1") return std::nullopt;
  return text == "all" ? INT32_MAX : parse_integer(text, 0, INT32_MAX);
}

}  // namespace

void declare_placement_flags(Flags& flags, MachineChoice& machine, Constraints& constraints) {
  using Text = const std::string&;
  flags.add({"-dev,--device", "LIST",
             "The accelerators, such as CUDA0,CUDA1; none for the CPU alone (default: every card)",
             [&](Text list) { machine.accelerators = accelerators_named(list); }});
  flags.add({"--ram", "SIZE", "The most host memory to use, such as 96G (default: what is available)",
             [&](Text size) { machine.ram = parse_size(size); }});
  flags.add({"--vram", "SIZE", "The most to use of each accelerator's memory",
             [&](Text size) { machine.vram = parse_size(size); }});
  flags.add({"-ngl,--gpu-layers,--n-gpu-layers", "N",
             "The last N layers go to accelerators, the output counting as one; all, or auto (default)",
             [&](Text count) { constraints.accelerated_layers = parse_layer_count(count); }});
  flags.add({"-ts,--tensor-split", "LIST", "Each accelerator's share of those layers, such as 3,1",
             [&](Text list) { constraints.shares = parse_shares(list); }});
  flags.add({"-ot,--override-tensor", "REGEX=DEVICE",
             "Tensors whose names match go to the device; the first rule counts",
             [&](Text rules) { add_rules(rules, constraints.rules); }});
  flags.add({"-cmoe,--cpu-moe", "", "Keep all routed experts in RAM",
             [&](Text) { constraints.cpu_expert_layers = INT32_MAX; }});
  flags.add({"-ncmoe,--n-cpu-moe", "N", "Keep the routed experts of the first N layers in RAM",
             [&](Text count) { constraints.cpu_expert_layers = parse_integer(count, 0, INT32_MAX); }});
  flags.toggle("-nkvo,--no-kv-offload", constraints.state_on_cpu, "Keep the state in RAM, and attend on the CPU");
  flags.add({"--expert-cache", "SIZE",
             "The most of each accelerator's memory for copies of experts; 0 runs them all on the CPU",
             [&](Text size) { constraints.expert_cache_bytes = parse_size(size); }});
}

}  // namespace lockstep
