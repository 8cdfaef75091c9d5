// The two number formats of attention's products.
//
// In the 16-bit format each vector is scaled to a length of kLength. No dot product of two can then overflow 32 bits,
// and a value keeps about as many digits as F16 gives it.

#if defined(LOCKSTEP_ATTENTION_FORMATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_ATTENTION_FORMATS_INL_H
#undef LOCKSTEP_ATTENTION_FORMATS_INL_H
#else
#define LOCKSTEP_ATTENTION_FORMATS_INL_H
#endif

#include "backend/cpu/kernels/vectors-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

HWY_INLINE Floats load_values(const float* x) { return hn::LoadU(kF32, x); }
HWY_INLINE Floats load_values(const hwy::float16_t* x) { return load_halves(x); }

// Vectors are filled up with zeros to a multiple of this, which makes whole vectors of words in either format.
constexpr int64_t kPaddedColumns = 2 * kLanes;

struct FloatFormat {
  static constexpr Multiplier kMultiplier = Multiplier::Float;
  static constexpr int kWordValues = 1;
  static constexpr float kLength = 1;
  using Sum = Floats;

  HWY_INLINE static Sum add_products(Sum sum, Words a, Words b) {
    return hn::MulAdd(hn::BitCast(kF32, a), hn::BitCast(kF32, b), sum);
  }
  HWY_INLINE static Floats to_floats(Sum sum) { return sum; }

  // load(i) gives the columns from i on.
  template <class Load>
  HWY_INLINE static float length(const Load& /*load*/, int64_t /*padded_count*/) {
    return 1;
  }

  HWY_INLINE static Words encode(Floats x, Floats /*factor*/) { return hn::BitCast(kI32, x); }
  HWY_INLINE static Words join(Words only, Words /*same*/) { return only; }

  // Encodes a query's softmax weights, which must take in the values' factors, and returns the factor that restores
  // them.
  HWY_INLINE static float encode_weights(float* weights, const float* /*factors*/, int64_t count, int32_t* out) {
    for (int64_t i = 0; i < count; i += kLanes) hn::Store(load_words(weights + i), kI32, out + i);
    return 1;
  }
};

struct Int16Format {
  static constexpr Multiplier kMultiplier = Multiplier::Int16;
  static constexpr int kWordValues = 2;
  static constexpr float kLength = 32700;
  using Sum = Words;

  HWY_INLINE static Words add_products(Words sum, Words a, Words b) {
#if HWY_ARCH_X86
    // In place: left to itself, GCC keeps two copies of each sum and spills, which halves the speed.
#if LOCKSTEP_HAS_VNNI
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(add_pair_products(hn::Zero(kI32), a, b).raw));
#endif
    return sum;
#else
    return add_pair_products(sum, a, b);
#endif
  }
  HWY_INLINE static Floats to_floats(Words sum) { return hn::ConvertTo(kF32, sum); }

  template <class Load>
  HWY_INLINE static float length(const Load& load, int64_t padded_count) {
    constexpr int kChains = 4;
    Floats squares[kChains];
    LOCKSTEP_UNROLL for (Floats& sum : squares) sum = hn::Zero(kF32);
    for (int64_t i = 0; i < padded_count; i += kChains * kLanes) {
      LOCKSTEP_UNROLL for (int chain = 0; chain < kChains; ++chain) {
        if (chain == 2 && i + kPaddedColumns == padded_count) break;
        const Floats values = load(i + chain * kLanes);
        squares[chain] = hn::MulAdd(values, values, squares[chain]);
      }
    }
    const Floats total = hn::Add(hn::Add(squares[0], squares[1]), hn::Add(squares[2], squares[3]));
    return std::sqrt(hn::ReduceSum(kF32, total) + 1e-30f);
  }

  // The rounded product is in the low half of each word.
  HWY_INLINE static Words encode(Floats x, Floats factor) {
    return hn::BitCast(kI32, hn::MulAdd(x, factor, hn::Set(kF32, kRounder)));
  }
  HWY_INLINE static Words join(Words low, Words high) {
    return hn::BitCast(kI32, hn::InterleaveEven(kU16, hn::BitCast(kU16, low), hn::BitCast(kU16, high)));
  }

  // A value is at most kLength, so weights that add up to less than 2^16 keep each sum within 32 bits.
  HWY_INLINE static float encode_weights(float* weights, const float* factors, int64_t count, int32_t* out) {
    Floats sum = hn::Zero(kF32);
    Floats largest = hn::Zero(kF32);
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats product = hn::Mul(hn::Load(kF32, weights + i), hn::Load(kF32, factors + i));
      const Floats visible = hn::IfThenElseZero(hn::FirstN(kF32, count - i), product);
      hn::Store(visible, kF32, weights + i);
      sum = hn::Add(sum, visible);
      largest = hn::Max(largest, visible);
    }
    const float bound = std::max(hn::ReduceSum(kF32, sum) / 2, hn::ReduceMax(kF32, largest)) + 1e-30f;
    const Floats factor = hn::Set(kF32, kLength / bound);
    const auto rounded = [&](int64_t i) HWY_ATTR {
      return i < count ? encode(hn::Load(kF32, weights + i), factor) : hn::Zero(kI32);
    };
    for (int64_t i = 0; i < count; i += 2 * kLanes) {
      const auto pairs = hn::ConcatEven(kU16, hn::BitCast(kU16, rounded(i + kLanes)), hn::BitCast(kU16, rounded(i)));
      hn::Store(hn::BitCast(kI32, pairs), kI32, out + i / 2);
    }
    return bound / kLength;
  }
};

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
