#pragma once

// What a file may ask for that no forward pass here does. To pass over it would give wrong logits without a word.

#include "model/loader.h"

namespace lockstep {

void refuse_unsupported_settings(const Settings& settings);

// Such as a norm's bias or a matrix's scale. Call it once the `layers` and the output head have taken their tensors.
void refuse_unused_tensors(const Loader& loader, int layers);

}  // namespace lockstep
