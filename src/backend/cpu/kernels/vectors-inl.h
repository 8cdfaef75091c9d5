// What all kernels share on one instruction set. Like every -inl.h file here, it is compiled once for each.

#if defined(LOCKSTEP_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_VECTORS_INL_H
#undef LOCKSTEP_VECTORS_INL_H
#else
#define LOCKSTEP_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include "backend/cpu/kernels/kernels.h"

// Highway always compiles its baseline too. On x86 that has no FMA, so it could not give the same bits.
#undef LOCKSTEP_HAS_KERNELS
#define LOCKSTEP_HAS_KERNELS HWY_NATIVE_FMA
#undef LOCKSTEP_IF_KERNELS
#if LOCKSTEP_HAS_KERNELS
#define LOCKSTEP_IF_KERNELS(...) __VA_ARGS__
#else
#define LOCKSTEP_IF_KERNELS(...) \
  {                              \
  }
#endif
#undef LOCKSTEP_HAS_VNNI
#define LOCKSTEP_HAS_VNNI (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL)

#define LOCKSTEP_UNROLL _Pragma("GCC unroll 64")

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<int32_t> kI32;
constexpr hn::ScalableTag<uint32_t> kU32;
constexpr hn::ScalableTag<int16_t> kI16;
constexpr hn::ScalableTag<uint16_t> kU16;
constexpr hn::ScalableTag<int8_t> kI8;
constexpr hn::ScalableTag<uint8_t> kU8;
constexpr hn::ScalableTag<float> kF32;

using Words = hn::Vec<decltype(kI32)>;  // also what holds bytes and 16-bit pairs between operations
using Floats = hn::Vec<decltype(kF32)>;

constexpr int kLanes = hn::MaxLanes(kI32);
constexpr bool kHas32Registers = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3;

// Keeps a value in a register as it is. Without it the compiler regroups integer sums until they spill.
template <class Vector>
HWY_INLINE void pin([[maybe_unused]] Vector& vector) {
#if HWY_ARCH_X86
  asm("" : "+v"(vector.raw));
#endif
}

// The same, and pinned values are also made in the order of these calls.
template <class Vector>
HWY_INLINE void pin_in_order([[maybe_unused]] Vector& vector) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(vector.raw));
#endif
}

// How far ahead of a stream of weights to ask for them, and only into the second cache. On Zen 3 that reads a third
// faster than the hardware's own prefetching.
constexpr int64_t kPrefetchBytes = 2048;
HWY_INLINE void prefetch_line(const std::byte* line) {
  __builtin_prefetch(line, 0, 2);
  asm volatile("");  // GCC may drop a loop that does nothing but prefetch
}

// Takes the line from another core that has read it. The builtin would need a compiler flag for that on x86.
HWY_INLINE void prefetch_to_write(const float* line) {
#if HWY_ARCH_X86
  asm volatile("prefetchw %a0" : : "p"(line));
#else
  __builtin_prefetch(line, 1);
#endif
}

HWY_INLINE Words load_words(const void* from) {
  return hn::BitCast(kI32, hn::LoadU(kU8, static_cast<const uint8_t*>(from)));
}

// As a float, since that broadcast is a plain load on every x86 core.
HWY_INLINE Words broadcast_word(const void* from) {
  return hn::BitCast(kI32, hn::Set(kF32, load_unaligned<float>(from)));
}

HWY_INLINE Floats load_halves(const void* from) {
  return hn::PromoteTo(
      kF32, hn::LoadU(hn::Rebind<hwy::float16_t, decltype(kF32)>(), static_cast<const hwy::float16_t*>(from)));
}

// sum + a.low · b.low + a.high · b.high, for the signed 16-bit halves of each word.
HWY_INLINE Words add_pair_products(Words sum, Words a, Words b) {
#if LOCKSTEP_HAS_VNNI
  Words unused = hn::Zero(kI32);
  return hn::ReorderWidenMulAccumulate(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, b), sum, unused);
#else
  return hn::Add(sum, hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, b)));
#endif
}

// How an instruction set multiplies a word of four weights by a word of four int8 activations.
enum class QuadMethod {
  Unsigned,  // one instruction, with unsigned weights
  Signed,    // one instruction, with signed weights
  Narrow,    // unsigned 7-bit weights into two 16-bit sums, which the caller must widen before they can overflow
  Wide,      // both sides as 16-bit pairs, a word for columns 0 and 2 and another for 1 and 3
};
constexpr QuadMethod kFastestQuadMethod = LOCKSTEP_HAS_VNNI ? QuadMethod::Unsigned
                                          : HWY_ARCH_X86    ? QuadMethod::Narrow
                                                            : QuadMethod::Signed;

template <QuadMethod kMethod>
HWY_INLINE Words add_products(Words sum, Words weights, Words activations) {
  const auto bytes = hn::BitCast(kI8, activations);
  if constexpr (kMethod == QuadMethod::Unsigned) {
    return hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(kU8, weights), bytes, sum);
  } else if constexpr (kMethod == QuadMethod::Signed) {
    return hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(kI8, weights), bytes, sum);
  } else if constexpr (kMethod == QuadMethod::Narrow) {
    const auto pairs = hn::SatWidenMulPairwiseAdd(kI16, hn::BitCast(kU8, weights), bytes);
    return hn::BitCast(kI32, hn::Add(hn::BitCast(kI16, sum), pairs));
  } else {
    return add_pair_products(sum, weights, activations);
  }
}

// The same with one word of activations for all lanes. GCC would broadcast it with an instruction of its own, which
// costs a fifth of the rate on Intel's cores.
template <QuadMethod kMethod>
HWY_INLINE Words add_products(Words sum, Words weights, const void* word) {
#if LOCKSTEP_HAS_VNNI
  const auto& bytes = *static_cast<const std::byte(*)[4]>(word);
  if constexpr (kMethod == QuadMethod::Unsigned) {
    asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "m"(bytes));
  } else {
    static_assert(kMethod == QuadMethod::Wide);
    asm("vpdpwssd %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "m"(bytes));
  }
#else
  sum = add_products<kMethod>(sum, weights, broadcast_word(word));
  pin(sum);
#endif
  return sum;
}

// Cuts a range into nearly equal runs of at most kMost, and calls Body::template run<length>(first, args...).
template <int kMost, class Body, class... Args>
HWY_INLINE void run_with_length(int length, int64_t first, const Args&... args) {
  if (length == kMost) return Body::template run<kMost>(first, args...);
  if constexpr (kMost > 1) run_with_length<kMost - 1, Body>(length, first, args...);
}
template <int kMost, class Body, class... Args>
HWY_INLINE void for_even_runs_from(int64_t first, int64_t end, const Args&... args) {
  // A last run of one item would leave most of the multipliers idle, so the last two runs share what remains.
  while (first < end) {
    const int64_t left = end - first;
    const int length = static_cast<int>(left <= kMost ? left : left < 2 * kMost ? (left + 1) / 2 : kMost);
    run_with_length<kMost, Body>(length, first, args...);
    first += length;
  }
}
template <int kMost, class Body, class... Args>
HWY_INLINE void for_even_runs(int64_t count, const Args&... args) {
  for_even_runs_from<kMost, Body>(0, count, args...);
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
