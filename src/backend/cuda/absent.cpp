// Stands in for this folder in a build without CUDA.

#include "backend/cuda/cuda_device.h"
#include "base/error.h"

namespace lockstep {

std::vector<CudaCard> find_cuda_cards(const std::set<int>& /*wanted*/) { return {}; }

std::unique_ptr<Accelerator> make_cuda_device(int index) {
  fail("CUDA{} cannot be used: this build has no CUDA back end. Install nvcc and run scripts/setup -DLOCKSTEP_CUDA=ON",
       index);
}

}  // namespace lockstep
