#pragma once

#include <filesystem>

#include "format/metadata.h"

namespace lockstep::hub {

// Sets the tokenizer.* keys from a checkpoint's byte-level BPE tokenizer, padded to `size` tokens.
void add_vocabulary_keys(const std::filesystem::path& checkpoint, int64_t size, Metadata& metadata);

}  // namespace lockstep::hub
