#pragma once

#include "cli/flags.h"
#include "planner/constraints.h"

namespace lockstep {

// -dev, --ram and --vram; -ngl, -ts, -ot, --cpu-moe, --n-cpu-moe, -nkvo and --expert-cache.
void declare_placement_flags(Flags& flags, MachineChoice& machine, Constraints& constraints);

}  // namespace lockstep
