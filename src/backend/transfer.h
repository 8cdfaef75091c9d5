#pragma once

#include "backend/device.h"

namespace lockstep {

// Copies between two devices, through a small host buffer. Each waits for the operations of `from`.
void transfer_bytes(Device& from, const void* source, Device& to, void* target, int64_t bytes);
void transfer(Device& from, View source, Device& to, View target);
// The result is dense, in the scratch of `to`. A view of nothing stays one.
View transferred(Device& from, View source, Device& to);

}  // namespace lockstep
