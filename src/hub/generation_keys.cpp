#include "hub/generation_keys.h"

#include "base/file_io.h"
#include "format/json_text.h"
#include "hub/checkpoint.h"

namespace lockstep::hub {

void add_generation_keys(const std::filesystem::path& checkpoint, int64_t vocabulary, Metadata& metadata) {
  // Older checkpoints keep these settings in the model's configuration.
  const bool has_own_file = std::filesystem::exists(checkpoint / kGenerationConfigFile);
  const auto path = checkpoint / (has_own_file ? kGenerationConfigFile : kConfigFile);
  with_json(read_file(path), path.string(), [&](const nlohmann::json& settings) {
    for (const auto& [theirs, ours] : {std::pair{"temperature", "general.sampling.temp"},
                                       {"top_p", "general.sampling.top_p"},
                                       {"min_p", "general.sampling.min_p"},
                                       {"repetition_penalty", "general.sampling.penalty_repeat"}}) {
      if (const auto& value = member(settings, theirs); value.is_number()) metadata.set_real(ours, value);
    }
    if (const auto& top_k = member(settings, "top_k"); is_integer_in(top_k, -1, INT32_MAX)) {
      metadata.set_integer("general.sampling.top_k", top_k, ValueType::I32);
    }
    std::vector<int64_t> ends;
    for (const nlohmann::json& id : member(settings, "eos_token_id")) {  // a lone number iterates as itself
      if (is_integer_in(id, 0, vocabulary - 1)) ends.push_back(id);
    }
    if (ends.empty()) return;
    metadata.set("tokenizer.ggml.eos_token_ids", {.type = ValueType::I32, .is_array = true, .items = std::move(ends)});
  });
}

}  // namespace lockstep::hub
