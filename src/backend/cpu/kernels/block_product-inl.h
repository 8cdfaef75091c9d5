// The matrix kernel of all block types: 16 rows by a few tokens. A lane is a row and activations are broadcast, so no
// sum crosses lanes, and a token's arithmetic is the same whatever its neighbours.

#if defined(LOCKSTEP_BLOCK_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_BLOCK_PRODUCT_INL_H
#undef LOCKSTEP_BLOCK_PRODUCT_INL_H
#else
#define LOCKSTEP_BLOCK_PRODUCT_INL_H
#endif

#include "backend/cpu/kernels/block_operands-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

// Where a run of tokens gets a block's weights.
enum class WeightSource {
  Packed,      // it is the only run
  PackedKept,  // it is the first, and leaves them unpacked
  Unpacked,
};

template <BlockFormat kFormat, int kTokens, WeightSource kSource>
class BlockProduct {
 public:
  using Plan = BlockPlan<kFormat>;
  using Record = ActivationRecord<kFormat>;

  // `x` has the tokens' records of the span whose block number `block` this is.
  BlockProduct(const std::byte* packed, UnpackedOperands<kFormat>& unpacked, const Record* x, int64_t block)
      : packed_(packed), unpacked_(unpacked), x_(x), block_(block) {}

  HWY_INLINE void add_to(TileSums* sums) const {
    if constexpr (kSource != WeightSource::Unpacked) unpacked_.fill_all_but_weights(packed_);
    Dots dots;
    clear(dots);
#pragma GCC unroll 1
    for (int64_t lap = 0; lap < Plan::kLaps; ++lap) {
      if constexpr (kSource != WeightSource::Unpacked) packed_.prefetch(lap);
      LOCKSTEP_UNROLL for (int step = 0; step < Plan::kLapSteps; step += Plan::kRunSteps) add_run(lap, step, dots);
    }
    LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) finish(v, dots, sums);
  }

 private:
  using Dots = Words[kTokens][kTileVectors];
  static constexpr bool kFolded = Plan::kCanFoldScales && kSource != WeightSource::Packed;

  HWY_INLINE static void clear(Dots& dots) {
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) dots[t][v] = hn::Zero(kI32);
    }
  }

  HWY_INLINE static int64_t group_of(int64_t lap, int step) {
    return lap * Plan::kLapGroups + step / Plan::kGroupSteps;
  }

  HWY_INLINE Words weights_of(int64_t lap, int step, int v) const {
    if constexpr (kSource == WeightSource::Unpacked) return unpacked_.weights[lap][step][v];
    Words weights = packed_.weights(lap, step, v);
    if constexpr (kFolded) {
      const auto factor = hn::DupEven(hn::BitCast(kI16, unpacked_.group_scales[group_of(lap, step)][v]));
      weights = hn::BitCast(kI32, hn::Mul(hn::BitCast(kI16, weights), factor));
    }
    if constexpr (kSource == WeightSource::PackedKept) unpacked_.weights[lap][step][v] = weights;
    return weights;
  }

  HWY_INLINE void add_steps(int64_t lap, int first, Dots& sums) const {
    LOCKSTEP_UNROLL for (int i = 0; i < Plan::kRunSteps; ++i) {
      Words weights[kTileVectors];
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        weights[v] = weights_of(lap, first + i, v);
        if constexpr (kTokens > 1) pin(weights[v]);
      }
      LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
        const Words activations =
            broadcast_word(x_[t].words + block_ * Plan::kBlockSteps + lap * Plan::kLapSteps + first + i);
        LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          sums[t][v] = add_products<Plan::kMethod>(sums[t][v], weights[v], activations);
          pin(sums[t][v]);
        }
      }
    }
  }

  // One partial sum, times its group's scale.
  HWY_INLINE void add_run(int64_t lap, int step, Dots& dots) const {
    if constexpr (kFolded) return add_steps(lap, step, dots);
    const int64_t group = group_of(lap, step);
    Dots partial;
    clear(partial);
    if constexpr (Plan::kBias != 0) {
      LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
        const Words start = broadcast_word(&x_[t].starts[block_ * Plan::kGroups + group]);
        LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) partial[t][v] = start;
      }
    }
    add_steps(lap, step, partial);
    LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      Words scale = hn::Set(kI32, Plan::kMethod == QuadMethod::Narrow ? 0x00010001 : 1);
      if constexpr (Plan::kHasGroupScales) scale = unpacked_.group_scales[group][v];
      LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
        dots[t][v] = Plan::kMethod == QuadMethod::Narrow ? add_pair_products(dots[t][v], partial[t][v], scale)
                                                         : hn::Add(dots[t][v], hn::Mul(partial[t][v], scale));
      }
    }
  }

  // The vector form of add_block.
  HWY_INLINE void finish(int v, const Dots& dots, TileSums* sums) const {
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
      Floats value = hn::Mul(unpacked_.scale[v], hn::ConvertTo(kF32, dots[t][v]));
      if constexpr (kFormat.has_minimum) {
        value = hn::NegMulAdd(unpacked_.minimum[v], hn::ConvertTo(kF32, minimum_dot(x_[t], v)), value);
      }
      float* sum = sums[t] + v * kLanes;
      hn::Store(hn::MulAdd(value, hn::Set(kF32, x_[t].steps[block_]), hn::Load(kF32, sum)), kF32, sum);
    }
  }

  HWY_INLINE Words minimum_dot(const Record& x, int v) const {
    if constexpr (!Plan::kHasGroupScales) return hn::Set(kI32, x.sums[block_]);
    Words dot = hn::Zero(kI32);
    LOCKSTEP_UNROLL for (int pair = 0; pair < Plan::kGroups / 2; ++pair) {
      dot = add_pair_products(dot, unpacked_.minimum_pairs[pair][v], broadcast_word(&x.sums[2 * pair]));
    }
    return dot;
  }

  PackedOperands<kFormat> packed_;
  UnpackedOperands<kFormat>& unpacked_;
  const Record* x_;
  int64_t block_;
};

template <BlockFormat kFormat>
class BlockSpan {
 public:
  using Plan = BlockPlan<kFormat>;
  using Record = ActivationRecord<kFormat>;
  static constexpr int64_t kBlockBytes = kTileRows * kFormat.bytes;
  static constexpr int64_t kBytes = Plan::kSpanBlocks * kBlockBytes;
  static constexpr Multiplier kMultiplier = Plan::kMethod == QuadMethod::Wide ? Multiplier::Int16 : Multiplier::Int8;

  HWY_INLINE static void prepare(const float* x, int columns, Record& record) { record.fill(x, columns); }

  HWY_INLINE static void add(const std::byte* weights, int columns, const Record* x, int64_t tokens, TileSums* sums) {
    const int blocks = Plan::kSpanBlocks == 1 ? 1 : columns / kFormat.columns;
    UnpackedOperands<kFormat> unpacked[Plan::kSpanBlocks];
    if (tokens <= kMostTokens) {
      run_with_length<kMostTokens, Runs<WeightSource::Packed>>(static_cast<int>(tokens), 0, weights, &unpacked[0],
                                                               blocks, x, sums);
    } else {
      Runs<WeightSource::PackedKept>::template run<kMostTokens>(0, weights, unpacked, blocks, x, sums);
      for_even_runs<kMostTokens, Runs<WeightSource::Unpacked>>(tokens - kMostTokens, weights, &unpacked[0], blocks,
                                                               x + kMostTokens, sums + kMostTokens);
    }
  }

 private:
  // As many as leave the partial sums in registers.
  static constexpr int kMostTokens = kTileVectors == 1 ? 8 : 4;

  template <WeightSource kSource>
  struct Runs {
    template <int kTokens>
    HWY_NOINLINE static void run(int64_t first, const std::byte* HWY_RESTRICT weights,
                                 UnpackedOperands<kFormat>* HWY_RESTRICT unpacked, int blocks,
                                 const Record* HWY_RESTRICT x, TileSums* HWY_RESTRICT sums) {
      for (int64_t block = 0; block < (Plan::kSpanBlocks == 1 ? 1 : blocks); ++block) {
        BlockProduct<kFormat, kTokens, kSource>(weights + block * kBlockBytes, unpacked[block], x + first, block)
            .add_to(sums + first);
      }
    }
  };
};

// The kernel of a type whose blocks have kColumns columns.
template <int kColumns>
MatrixKernel block_kernel(TensorType type) {
  MatrixKernel kernel;
  visit_block_type(type, [&]<class Type>(Type) HWY_ATTR {
    if constexpr (Type::kFormat.columns == kColumns) kernel = make_matrix_kernel<BlockSpan<Type::kFormat>>();
  });
  return kernel;
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
