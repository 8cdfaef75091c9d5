#pragma once

#include <filesystem>

#include "format/metadata.h"

namespace lockstep::hub {

// Sets the sampling that a checkpoint recommends, and the tokens that end its replies. An id outside the `vocabulary`
// is passed over.
void add_generation_keys(const std::filesystem::path& checkpoint, int64_t vocabulary, Metadata& metadata);

}  // namespace lockstep::hub
