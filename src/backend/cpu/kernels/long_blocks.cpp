// The kernels of the types with 256 columns in a block, and no grid.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/long_blocks.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/block_spans-inl.h"

namespace lockstep::HWY_NAMESPACE {
MatrixKernel find_long_block_kernel([[maybe_unused]] TensorType type) {
  return LOCKSTEP_IF_KERNELS(block_kernel<BlockFamily::Long>(type));
}
}  // namespace lockstep::HWY_NAMESPACE

#if HWY_ONCE
namespace lockstep {
HWY_EXPORT(find_long_block_kernel);
MatrixKernel long_block_kernel(TensorType type) { return HWY_DYNAMIC_DISPATCH(find_long_block_kernel)(type); }
}  // namespace lockstep
#endif
