#include "base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "base/numbers.h"

namespace lockstep {
namespace {

// A line of /proc/self/cgroup is "number:controllers:path", with no controllers in version 2.
std::vector<std::filesystem::path> cgroup_folders(const std::filesystem::path& root, const std::string& controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const size_t first = line.find(':') + 1;
    const size_t end = line.find(':', first);
    const std::string controllers = line.substr(first, end - first);
    if (!controllers.empty() && !("," + controllers + ",").contains("," + controller + ",")) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller);
    for (auto group = std::filesystem::path(line.substr(end + 1)).relative_path();; group = group.parent_path()) {
      folders.push_back(mount / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

}  // namespace

int64_t cgroup_memory_limit(const std::filesystem::path& root) {
  int64_t least = INT64_MAX;
  for (const std::filesystem::path& folder : cgroup_folders(root, "memory")) {
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      int64_t limit = 0;  // "max" is no number, and so no limit
      if (std::ifstream(folder / name) >> limit) least = std::min(least, limit);
    }
  }
  return least;
}

int64_t cgroup_core_limit(const std::filesystem::path& root) {
  int64_t least = INT64_MAX;
  for (const std::filesystem::path& folder : cgroup_folders(root, "cpu")) {
    int64_t quota = 0;  // "max" or -1 for no limit
    int64_t period = 0;
    const bool found =
        std::ifstream(folder / "cpu.max") >> quota >> period ||
        (std::ifstream(folder / "cpu.cfs_quota_us") >> quota && std::ifstream(folder / "cpu.cfs_period_us") >> period);
    if (found && quota > 0 && period > 0) least = std::min(least, ceil_div(quota, period));
  }
  return least;
}

}  // namespace lockstep
