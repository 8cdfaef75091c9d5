#pragma once

#include <filesystem>
#include <string>

namespace lockstep::hub {

// The Q8_0 GGUF of a checkpoint, in Lockstep's cache. It is made if there is none, or if a source file's size or time
// has changed, and then replaces the earlier one. `name` is the model's, and must serve as a file name.
std::filesystem::path converted_once(const std::filesystem::path& checkpoint, const std::string& name);

}  // namespace lockstep::hub
