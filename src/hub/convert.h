#pragma once

#include <filesystem>
#include <string>

namespace lockstep::hub {

// Throws the Error that a conversion would, as far as that can be told without the weights.
void check_convertible(const std::filesystem::path& checkpoint);

// Writes a llama or qwen checkpoint as a Q8_0 GGUF with llama.cpp's names, layouts and types.
void convert_checkpoint(const std::filesystem::path& checkpoint, const std::string& name,
                        const std::filesystem::path& gguf);

}  // namespace lockstep::hub
