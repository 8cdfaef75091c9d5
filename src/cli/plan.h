#pragma once

#include <string>

#include "planner/planner.h"

namespace lockstep {

// What `lockstep plan --json` prints.
std::string plan_json(const Plan& plan);

}  // namespace lockstep
