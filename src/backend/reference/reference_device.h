#pragma once

#include <memory>

#include "backend/device.h"

namespace lockstep {

// The definition of every operation, in scalar code on the file's own layouts. Its products are those of
// backend/arithmetic.h to the bit; its attention and index scores are computed in double.
std::unique_ptr<Device> make_reference_device();

}  // namespace lockstep
