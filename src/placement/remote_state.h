#pragma once

#include "backend/device.h"

namespace lockstep {

// `home`, but for the operations on cached rows: those rows are in the memory of `keeper`, which runs them.
std::unique_ptr<Device> with_remote_state(Device& home, Device& keeper);

}  // namespace lockstep
