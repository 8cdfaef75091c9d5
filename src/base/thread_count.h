#pragma once

namespace lockstep {

// The physical cores that this process may use, by its affinity and its cgroup's quota.
int default_thread_count();

}  // namespace lockstep
