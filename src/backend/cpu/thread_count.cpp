#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>

#include "backend/cpu/cpu_device.h"
#include "base/cgroup.h"

namespace lockstep {
namespace {

std::string first_line(const std::filesystem::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

int64_t allowed_cores() {
  constexpr int kMostCpus = 8192;
  cpu_set_t allowed[kMostCpus / CPU_SETSIZE];
  if (sched_getaffinity(0, sizeof(allowed), allowed) != 0) return 1;
  std::set<std::string> cores;  // a core's threads list the same siblings
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (!CPU_ISSET_S(cpu, sizeof(allowed), allowed)) continue;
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
