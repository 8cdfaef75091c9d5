#include "base/topology.h"

#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace lockstep::test {
namespace {

// The policy that fresh memory has of its own once it is spread.
int policy_after_spreading() {
  void* memory = mmap(nullptr, kHugePageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  spread_over_nodes({static_cast<std::byte*>(memory), kHugePageBytes});
  int policy = -1;
  syscall(SYS_get_mempolicy, &policy, nullptr, uint64_t{0}, memory, uint64_t{MPOL_F_ADDR});
  munmap(memory, kHugePageBytes);
  return policy;
}

bool set_thread_policy(int policy, uint64_t nodes) {
  return syscall(SYS_set_mempolicy, policy, &nodes, uint64_t{65}) == 0;
}

TEST(SpreadMemory, IsInterleavedUnlessTheUserHasSetAPolicy) {
  if (host_nodes().empty() || !set_thread_policy(MPOL_BIND, uint64_t{1} << host_nodes()[0].number)) {
    GTEST_SKIP() << "this system has no memory policies, or forbids them";
  }
  EXPECT_EQ(policy_after_spreading(), MPOL_DEFAULT);
  ASSERT_TRUE(set_thread_policy(MPOL_DEFAULT, 0));
  EXPECT_EQ(policy_after_spreading(), MPOL_INTERLEAVE);
}

}  // namespace
}  // namespace lockstep::test
