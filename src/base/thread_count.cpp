#include "base/thread_count.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>

#include "base/cgroup.h"
#include "base/topology.h"

namespace lockstep {
namespace {

std::string first_line(const std::filesystem::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

int64_t allowed_cores() {
  std::set<std::string> cores;  // a core's threads list the same siblings
  for (const int cpu : allowed_cpus()) {
    const std::string name = "cpu" + std::to_string(cpu);
    const std::string siblings = first_line("/sys/devices/system/cpu/" + name + "/topology/thread_siblings_list");
    cores.insert(siblings.empty() ? name : siblings);
  }
  return std::ssize(cores);
}

}  // namespace

int default_thread_count() {
  return static_cast<int>(std::max<int64_t>(1, std::min(allowed_cores(), cgroup_core_limit())));
}

}  // namespace lockstep
