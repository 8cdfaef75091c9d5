#include "base/topology.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>

namespace lockstep {
namespace {

constexpr int kMostCpus = 8192;
constexpr int kMostNodes = 64;

using CpuSet = std::array<cpu_set_t, kMostCpus / CPU_SETSIZE>;

}  // namespace

std::vector<int> allowed_cpus() {
  CpuSet allowed{};
  sched_getaffinity(0, sizeof(allowed), allowed.data());
  std::vector<int> cpus;
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(allowed), allowed.data())) cpus.push_back(cpu);
  }
  return cpus;
}

std::vector<NumaNode> find_nodes(std::span<const int> cpus, const std::filesystem::path& root) {
  const auto exists = [](const std::filesystem::path& path) { return access(path.c_str(), F_OK) == 0; };
  std::vector<NumaNode> nodes;
  for (int number = 0; number < kMostNodes; ++number) {
    const std::filesystem::path folder = root / ("sys/devices/system/node/node" + std::to_string(number));
    if (!exists(folder)) continue;
    NumaNode node{number, {}};
    std::ranges::copy_if(cpus, std::back_inserter(node.cpus),
                         [&](int cpu) { return exists(folder / ("cpu" + std::to_string(cpu))); });
    if (!node.cpus.empty()) nodes.push_back(std::move(node));
  }
  return nodes;
}

std::span<const NumaNode> host_nodes() {
  static const std::vector<NumaNode> nodes = find_nodes(allowed_cpus());
  return nodes;
}

void run_on(const NumaNode& node) {
  CpuSet cpus{};
  for (const int cpu : node.cpus) CPU_SET_S(cpu, sizeof(cpus), cpus.data());
  sched_setaffinity(0, sizeof(cpus), cpus.data());
}

void spread_over_nodes(std::span<std::byte> memory) {
  // A policy of the process's own, as numactl --membind or --preferred sets, is the user's choice.
  int policy = MPOL_DEFAULT;
  syscall(SYS_get_mempolicy, &policy, nullptr, uint64_t{0}, nullptr, uint64_t{0});
  if (policy != MPOL_DEFAULT) return;
  uint64_t mask = 0;
  for (const NumaNode& node : host_nodes()) mask |= uint64_t{1} << node.number;
  syscall(SYS_mbind, memory.data(), memory.size(), MPOL_INTERLEAVE, &mask, uint64_t{kMostNodes + 1}, 0);
}

}  // namespace lockstep
