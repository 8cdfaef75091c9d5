#pragma once

// The least that the process's cgroups, of version 1 or 2, and those above them allow; without a limit, the largest
// number. `root` stands for "/".

#include <cstdint>
#include <filesystem>

namespace lockstep {

int64_t cgroup_memory_limit(const std::filesystem::path& root = "/");
int64_t cgroup_core_limit(const std::filesystem::path& root = "/");  // rounded up

}  // namespace lockstep
