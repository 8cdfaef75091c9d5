#pragma once

#include <memory>

#include "backend/device.h"

namespace lockstep {

// The physical cores that this process may use, by its affinity and its cgroup's quota.
int default_thread_count();

// The vectorised kernels for the best instruction set that this processor has.
std::unique_ptr<Device> make_cpu_device(int threads);

}  // namespace lockstep
