#include "placement/live_placement.h"

#include "backend/cpu/cpu_device.h"
#include "placement/divided_experts.h"

namespace lockstep {

std::unique_ptr<Experts> LivePlacement::load_divided(const Layout::Layer& place, const ExpertSources& sources) {
  auto& accelerator = dynamic_cast<Accelerator&>(numbered(place.device));
  ExpertBus& bus =
      buses_.try_emplace(place.device, accelerator, layout().batch_bytes[place.device], options_).first->second;
  return load_divided_experts(bus, dynamic_cast<CpuDevice&>(numbered(Layout::kCpu)), sources, place.slots);
}

}  // namespace lockstep
