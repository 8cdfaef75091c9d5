#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "format/metadata.h"

namespace lockstep::hub {

// What a checkpoint's config.json says.
struct ModelConfig {
  std::string architecture;  // GGUF's name for it
  int64_t blocks;
  int64_t width;
  int64_t feed_forward;  // of one expert, if there are experts
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  int64_t experts = 0;
  int64_t vocabulary;
  bool tied_output;
  std::vector<float> rope_freqs;  // Llama 3's divisor for each rotary pair, or empty
  Metadata metadata;              // the architecture's keys
};

// An Error names any setting that the GGUF architectures cannot express.
ModelConfig read_model_config(const std::filesystem::path& checkpoint);

}  // namespace lockstep::hub
