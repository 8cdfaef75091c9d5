#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/descriptor.h"

namespace lockstep::hub {

// An exclusive flock(), the lock that huggingface_hub takes. It waits for another holder, and ends with the process.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path);

 private:
  Descriptor file_;
};

void require_free_space(const std::filesystem::path& folder, int64_t bytes);

// Replaces the file atomically, and makes its folder if need be.
void store_text(const std::filesystem::path& path, std::string_view text);

// Whether a name from a server or an index is relative and stays below the folder that it is joined to.
bool stays_in_folder(std::string_view name);

}  // namespace lockstep::hub
