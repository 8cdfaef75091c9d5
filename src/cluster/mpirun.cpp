#include "cluster/mpirun.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/error.h"

namespace lockstep {
namespace {

int number_from_mpirun(const char* variable) {
  const char* value = std::getenv(variable);
  int number = 1;
  if (value != nullptr) std::from_chars(value, value + std::strlen(value), number);
  return std::max(1, number);
}

// Unless it is told otherwise, mpirun confines a rank to one core or socket, even one that has its machine to itself.
void undo_default_binding() {
  if (std::getenv("OMPI_MCA_orte_bound_at_launch") == nullptr || ranks_on_this_machine() > 1) return;
  for (const char* choice :
       {"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_hwloc_base_cpu_set",
        "OMPI_MCA_rmaps_base_mapping_policy", "OMPI_MCA_orte_rankfile"}) {
    if (std::getenv(choice) != nullptr) return;
  }
  cpu_set_t launchers;
  if (sched_getaffinity(getppid(), sizeof(launchers), &launchers) == 0)
    sched_setaffinity(0, sizeof(launchers), &launchers);
}

}  // namespace

int ranks_on_this_machine() { return number_from_mpirun("OMPI_COMM_WORLD_LOCAL_SIZE"); }

std::unique_ptr<Transport> join_mpi_job() {
  undo_default_binding();
  if (number_from_mpirun("OMPI_COMM_WORLD_SIZE") == 1) return nullptr;
  const std::filesystem::path path = std::filesystem::canonical("/proc/self/exe").replace_filename("lockstep-mpi.so");
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);  // MPI's own plug-ins need its symbols
  void* entry = module != nullptr ? dlsym(module, "lockstep_join_mpi_job") : nullptr;
  if (entry == nullptr) {
    fail("cannot run on several ranks ({}); install Open MPI and build again, as scripts/setup --mpi does", dlerror());
  }
  return std::unique_ptr<Transport>(reinterpret_cast<decltype(&lockstep_join_mpi_job)>(entry)());
}

}  // namespace lockstep
