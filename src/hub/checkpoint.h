#pragma once

// A checkpoint is a folder as transformers saves it: a configuration, a tokenizer and safetensors weights.

#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::hub {

constexpr std::string_view kConfigFile = "config.json";
constexpr std::string_view kTokenizerFile = "tokenizer.json";
constexpr std::string_view kTokenizerConfigFile = "tokenizer_config.json";
constexpr std::string_view kChatTemplateFile = "chat_template.jinja";
constexpr std::string_view kGenerationConfigFile = "generation_config.json";
constexpr std::string_view kIndexFile = "model.safetensors.index.json";
constexpr std::string_view kWeightsFile = "model.safetensors";

// All that a conversion reads besides the weights. Only the first two must exist.
inline constexpr std::array kDescriptionFiles = {kConfigFile,       kTokenizerFile,        kTokenizerConfigFile,
                                                 kChatTemplateFile, kGenerationConfigFile, kIndexFile};

// Each tensor's shard. Empty if the checkpoint has no index.
std::map<std::string, std::string> shard_index(const std::filesystem::path& folder);

// The names of the files that hold the weights. They need not exist yet.
std::vector<std::string> weight_files(const std::filesystem::path& folder);

}  // namespace lockstep::hub
