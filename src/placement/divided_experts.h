#pragma once

#include "placement/expert_bus.h"

namespace lockstep {

class CpuDevice;

// Experts that RAM keeps, for a layer on the bus's accelerator, which has room for `slots` of them. In every step the
// accelerator runs those that it holds and those worth uploading, while the CPU runs the rest.
std::unique_ptr<Experts> load_divided_experts(ExpertBus& bus, CpuDevice& cpu, const ExpertSources& sources,
                                              int64_t slots);

}  // namespace lockstep
