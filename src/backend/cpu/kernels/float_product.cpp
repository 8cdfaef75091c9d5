// The matrix kernel of F32, F16 and BF16 weights: one FMA for each column, in order, with a lane for each row.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/float_product.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/tile_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {
#if LOCKSTEP_HAS_KERNELS

template <class Weight>
struct FloatSpan {
  struct Record {
    float values[kSpanColumns];
  };
  static constexpr int kTiles = 1;
  static constexpr int64_t kColumns = kSpanColumns;
  static constexpr int64_t kColumnBytes = kTileRows * sizeof(Weight);
  static constexpr int64_t kBytes = kSpanColumns * kColumnBytes;
  static constexpr int kMostTokens = kTileVectors == 1 ? 12 : 6;

  static void prepare(const float* x, int columns, Record& record) { std::copy_n(x, columns, record.values); }

  static void add(const SpanWeights& weights, const Record* x, int64_t tokens, const SpanSums<kTiles>& sums) {
    for_even_runs<kMostTokens, FloatSpan>(tokens, weights.first, weights.columns, x, sums);
  }

  HWY_INLINE static Floats load_weights(const std::byte* from) {
    const auto stored = hn::LoadU(hn::Rebind<Weight, decltype(kF32)>(), reinterpret_cast<const Weight*>(from));
    if constexpr (std::is_same_v<Weight, float>) {
      return stored;
    } else {
      return hn::PromoteTo(kF32, stored);
    }
  }

  template <int kTokens>
  HWY_NOINLINE static void run(int64_t first, const std::byte* weights, int columns, const Record* x,
                               const SpanSums<kTiles>& span_sums) {
    span_sums.begin_run(first, kTokens);
    x += first;
    auto* sums = span_sums.segment + first;
    Floats sum[kTokens][kTileVectors];
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) sum[t][v] = hn::Load(kF32, sums[t] + v * kLanes);
    }
    for (int column = 0; column < columns; ++column, weights += kColumnBytes) {
      prefetch_line(weights + kPrefetchBytes);
      Floats values[kTileVectors];
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) values[v] =
          load_weights(weights + v * kLanes * sizeof(Weight));
      LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
        const Floats activation = hn::Set(kF32, x[t].values[column]);
        LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) sum[t][v] = hn::MulAdd(values[v], activation, sum[t][v]);
      }
    }
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) hn::Store(sum[t][v], kF32, sums[t] + v * kLanes);
    }
    span_sums.end_run(first, kTokens);
  }
};

#endif  // LOCKSTEP_HAS_KERNELS

MatrixKernel find_float_kernel([[maybe_unused]] TensorType type) {
  return LOCKSTEP_IF_KERNELS(type == TensorType::F32 ? make_matrix_kernel<FloatSpan<float>>(Multiplier::Float)
                             : type == TensorType::F16
                                 ? make_matrix_kernel<FloatSpan<hwy::float16_t>>(Multiplier::Float)
                                 : make_matrix_kernel<FloatSpan<hwy::bfloat16_t>>(Multiplier::Float));
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {
HWY_EXPORT(find_float_kernel);
MatrixKernel float_matrix_kernel(TensorType type) { return HWY_DYNAMIC_DISPATCH(find_float_kernel)(type); }
}  // namespace lockstep
#endif
