#pragma once

#include "backend/view.h"

namespace lockstep {

// Aligned to 64 bytes and not cleared. A large buffer is on huge pages, each resident from its first use.
Buffer allocate_host(int64_t bytes);

}  // namespace lockstep
