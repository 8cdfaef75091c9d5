// The kernels of the types with a grid.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/grid_blocks.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/block_spans-inl.h"

namespace lockstep::HWY_NAMESPACE {
MatrixKernel find_grid_block_kernel([[maybe_unused]] TensorType type) {
  return LOCKSTEP_IF_KERNELS(block_kernel<BlockFamily::Grid>(type));
}
}  // namespace lockstep::HWY_NAMESPACE

#if HWY_ONCE
namespace lockstep {
HWY_EXPORT(find_grid_block_kernel);
MatrixKernel grid_block_kernel(TensorType type) { return HWY_DYNAMIC_DISPATCH(find_grid_block_kernel)(type); }
}  // namespace lockstep
#endif
