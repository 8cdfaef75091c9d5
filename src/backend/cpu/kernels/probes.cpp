// Loops that do nothing but read or multiply, to measure the machine's limits.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/probes.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {
#if LOCKSTEP_HAS_KERNELS

template <int kStreams>
uint32_t read_memory(const std::byte* memory, int64_t bytes) {
  const int64_t length = bytes / kStreams;
  Words sum = hn::Zero(kI32);
  for (int64_t line = 0; line < length; line += 64) {
    if constexpr (kStreams == 1) prefetch_line(memory + line + 2 * kPrefetchBytes);
    LOCKSTEP_UNROLL for (int stream = 0; stream < kStreams; ++stream) {
      LOCKSTEP_UNROLL for (int i = 0; i < 64; i += 4 * kLanes) sum =
          hn::Xor(sum, load_words(memory + stream * length + line + i));
    }
  }
  return hn::ReduceSum(kU32, hn::BitCast(kU32, sum));
}

template <Multiplier kMultiplier>
int64_t keep_multiplying() {
  constexpr int64_t kRounds = 1 << 16;
  constexpr int kChains = 12;  // enough to hide the instructions' latency
  static thread_local volatile int32_t opaque = 0x3F800101;
  Words sums[kChains];
  LOCKSTEP_UNROLL for (Words& sum : sums) sum = hn::Set(kI32, opaque);
  Words a = hn::Set(kI32, opaque);
  const Words b = hn::Set(kI32, opaque);
  for (int64_t round = 0; round < kRounds; ++round) {
    LOCKSTEP_UNROLL for (Words& sum : sums) {
      pin(a);
      if constexpr (kMultiplier == Multiplier::Float) {
        sum = hn::BitCast(kI32, hn::MulAdd(hn::BitCast(kF32, a), hn::BitCast(kF32, b), hn::BitCast(kF32, sum)));
      } else {
        sum = add_products<(kMultiplier == Multiplier::Int8 ? kFastestQuadMethod : QuadMethod::Wide)>(sum, a, b);
      }
      pin(sum);
    }
  }
  LOCKSTEP_UNROLL for (const Words& sum : sums) a = hn::Xor(a, sum);
  [[maybe_unused]] const volatile int32_t result = hn::GetLane(a);
  return kRounds * kChains * kLanes * (kMultiplier == Multiplier::Int8 ? 4 : kMultiplier == Multiplier::Int16 ? 2 : 1);
}

int64_t multiply_for_a_moment(Multiplier multiplier) {
  return multiplier == Multiplier::Int8    ? keep_multiplying<Multiplier::Int8>()
         : multiplier == Multiplier::Int16 ? keep_multiplying<Multiplier::Int16>()
                                           : keep_multiplying<Multiplier::Float>();
}

#endif  // LOCKSTEP_HAS_KERNELS

ProbeKernels find_probe_kernels() {
  return LOCKSTEP_IF_KERNELS(ProbeKernels{{read_memory<1>, read_memory<4>}, multiply_for_a_moment});
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {
HWY_EXPORT(find_probe_kernels);
ProbeKernels probe_kernels() { return HWY_DYNAMIC_DISPATCH(find_probe_kernels)(); }
}  // namespace lockstep
#endif
