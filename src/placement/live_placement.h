#pragma once

#include <map>

#include "placement/expert_bus.h"
#include "placement/split_placement.h"

namespace lockstep {

// A Layout on real devices: a CpuDevice, then Accelerators.
class LivePlacement : public SplitPlacement {
 public:
  LivePlacement(Layout layout, std::vector<std::unique_ptr<Device>> devices, DivisionOptions options = {})
      : SplitPlacement(std::move(layout), std::move(devices)), options_(options) {}

  // By device, for those that divide experts with the CPU.
  const std::map<int, ExpertBus>& buses() const { return buses_; }

 private:
  std::unique_ptr<Experts> load_divided(const Layout::Layer& place, const ExpertSources& sources) override;

  DivisionOptions options_;
  std::map<int, ExpertBus> buses_;
};

}  // namespace lockstep
