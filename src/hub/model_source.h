#pragma once

#include <filesystem>
#include <string_view>

namespace lockstep {

// The GGUF file (the first part of a split set) for "owner/name[:QUANT]" on Hugging Face. What the cache lacks is
// downloaded, and safetensors are converted. A cached model needs no network.
std::filesystem::path pull_model(std::string_view repo_and_quant);

// The same, but always asks the hub for the repository's newest revision, unless HF_HUB_OFFLINE is set.
std::filesystem::path update_model(std::string_view repo_and_quant);

// A GGUF file is returned as it is. A safetensors folder, or a .safetensors file in one, is converted once to Q8_0.
std::filesystem::path local_model(const std::filesystem::path& path);

}  // namespace lockstep
