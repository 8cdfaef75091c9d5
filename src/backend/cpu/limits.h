#pragma once

#include "backend/cpu/cpu_device.h"

namespace lockstep {

// The most that the machine does in a second, on the device's threads.
struct CpuLimits {
  Work per_second;

  // Reading and multiplying can overlap, so the longer of the two is the least time that the work can take.
  double seconds_for(const Work& work) const;
};

// Takes about a second and 512 MiB.
CpuLimits measure_limits(CpuDevice& device);

}  // namespace lockstep
