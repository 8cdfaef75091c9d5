#pragma once

#include <array>

#include "format/gguf.h"

namespace lockstep {

using Fingerprint = std::array<uint64_t, 2>;

// Tells one model from another by its architecture's settings, its tensors' names, types and shapes, and fixed samples
// of every tensor. File names, splitting, the order of tensors, descriptions and the chat template do not count.
// State files hold it, so it must never change.
Fingerprint fingerprint_of(const Gguf& file);

}  // namespace lockstep
