// The light operations, compiled for each instruction set.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

template <auto kFunction>
struct Vectorised;

template <class... Args, void (*kFunction)(Args...)>
struct Vectorised<kFunction> {
  // Flattening draws the plain function into this one, where the instruction set applies.
  HWY_FLATTEN static void call(Args... args) { kFunction(args...); }
};

RowKernels find_row_kernels() { return LOCKSTEP_IF_KERNELS(make_row_kernels<Vectorised>()); }

const char* find_target_name() { return LOCKSTEP_IF_KERNELS(hwy::TargetName(HWY_TARGET)); }

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {
HWY_EXPORT(find_row_kernels);
HWY_EXPORT(find_target_name);
RowKernels cpu_row_kernels() { return HWY_DYNAMIC_DISPATCH(find_row_kernels)(); }
const char* kernel_target() { return HWY_DYNAMIC_DISPATCH(find_target_name)(); }
}  // namespace lockstep
#endif
