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

template <BlockFormat kFormat, int kTokens>
class BlockProduct {
 public:
  using Plan = BlockPlan<kFormat>;
  using Record = ActivationRecord<kFormat>;

  // Adds block `block` of a span to the tokens' sums. `ahead` is a block to prefetch, or null.
  template <class Operands>
  HWY_INLINE static void add(const Operands& operands, const Record* x, int block, TileSums* sums,
                             const std::byte* ahead) {
    Dots dots;
    clear(dots);
    if constexpr (Operands::kNeedsUnrolling) {
      LOCKSTEP_UNROLL for (int group = 0; group < Plan::kGroups; ++group) {
        prefetch_share(ahead, group);
        add_group(operands, x, block, group, dots);
      }
    } else {
#pragma GCC unroll 1  // unrolled, it was a fifth slower on Zen 3
      for (int group = 0; group < Plan::kGroups; ++group) add_group(operands, x, block, group, dots);
    }
    LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) finish(operands, x, block, v, dots, sums);
  }

 private:
  using Dots = Words[kTokens][kTileVectors];

  // One group's share of a block's lines.
  HWY_INLINE static void prefetch_share(const std::byte* block, int group) {
    constexpr int kLines = ceil_div(kTileRows * kFormat.bytes, 64);
    const int end = (group + 1) * kLines / Plan::kGroups;
    LOCKSTEP_UNROLL for (int line = group * kLines / Plan::kGroups; line < end; ++line)
        prefetch_line(block + 64 * line);
    asm volatile("");  // or GCC gathers the block's prefetches into one burst, which halves the read rate
  }

  HWY_INLINE static void clear(Dots& dots) {
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) dots[t][v] = hn::Zero(kI32);
    }
  }

  template <class Operands>
  HWY_INLINE static void add_steps(const Operands& operands, const Record* x, int block, int first, Dots& sums) {
    LOCKSTEP_UNROLL for (int i = 0; i < Plan::kRunSteps; ++i) {
      Words weights[kTileVectors];
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        weights[v] = operands.weights(first + i, v);
        if constexpr (kTokens > 1) pin(weights[v]);
      }
      LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
        const Words activations = broadcast_word(x[t].words + block * Plan::kBlockSteps + first + i);
        LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          sums[t][v] = add_products<Plan::kMethod>(sums[t][v], weights[v], activations);
          pin(sums[t][v]);
        }
      }
    }
  }

  template <class Operands>
  HWY_INLINE static void add_group(const Operands& operands, const Record* x, int block, int group, Dots& dots) {
    if constexpr (Operands::kScalesFolded) return add_steps(operands, x, block, group * Plan::kGroupSteps, dots);
    LOCKSTEP_UNROLL for (int run = 0; run < Plan::kGroupSteps; run += Plan::kRunSteps) {
      Dots partial;
      clear(partial);
      if constexpr (Plan::kBias != 0) {
        LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
          const Words start = broadcast_word(&x[t].starts[block * Plan::kGroups + group]);
          LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) partial[t][v] = start;
        }
      }
      add_steps(operands, x, block, group * Plan::kGroupSteps + run, partial);
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        Words scale = hn::Set(kI32, Plan::kMethod == QuadMethod::Narrow ? 0x00010001 : 1);
        if constexpr (Plan::kHasGroupScales) scale = operands.group_scale(group, v);
        LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
          dots[t][v] = Plan::kMethod == QuadMethod::Narrow ? add_pair_products(dots[t][v], partial[t][v], scale)
                                                           : hn::Add(dots[t][v], hn::Mul(partial[t][v], scale));
          pin(dots[t][v]);
        }
      }
    }
  }

  // The vector form of add_block.
  template <class Operands>
  HWY_INLINE static void finish(const Operands& operands, const Record* x, int block, int v, const Dots& dots,
                                TileSums* sums) {
    Words minimum_dots[kTokens];
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) minimum_dots[t] = hn::Zero(kI32);
    if constexpr (kFormat.has_minimum && Plan::kHasGroupScales) {
      LOCKSTEP_UNROLL for (int pair = 0; pair < Plan::kGroups / 2; ++pair) {
        const Words minimums = operands.minimum_pair(pair, v);
        LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
          minimum_dots[t] = add_pair_products(minimum_dots[t], minimums, broadcast_word(&x[t].sums[2 * pair]));
          pin(minimum_dots[t]);
        }
      }
    } else if constexpr (kFormat.has_minimum) {
      LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) minimum_dots[t] = hn::Set(kI32, x[t].sums[block]);
    }
    const Floats scale = operands.scale(v);
    const Floats minimum = kFormat.has_minimum ? operands.minimum(v) : scale;
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
      Floats value = hn::Mul(scale, hn::ConvertTo(kF32, dots[t][v]));
      if constexpr (kFormat.has_minimum) value = hn::NegMulAdd(minimum, hn::ConvertTo(kF32, minimum_dots[t]), value);
      float* sum = sums[t] + v * kLanes;
      hn::Store(hn::MulAdd(value, hn::Set(kF32, x[t].steps[block]), hn::Load(kF32, sum)), kF32, sum);
    }
  }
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
    if (tokens <= kMostDirectTokens) {
      return run_with_length<kMostDirectTokens, Direct>(static_cast<int>(tokens), 0, weights, blocks, x, sums);
    }
    UnpackedOperands<kFormat> unpacked[Plan::kSpanBlocks];
    for (int block = 0; block < blocks; ++block)
      unpacked[block].fill(PackedOperands<kFormat>(weights + block * kBlockBytes));
    Prefetcher next(weights + kBytes + kPrefetchBytes, kBytes);
    const int64_t bytes_per_token = ceil_div(kBytes, tokens * blocks);
    for_even_runs<kMostTokens, Unpacked>(tokens, &unpacked[0], blocks, x, sums, &next, bytes_per_token);
  }

 private:
  // As many as leave the partial sums in registers.
  static constexpr int kMostTokens = kTileVectors == 1 ? 8 : 4;
  // Up to here, unpacking in registers is cheaper than a trip through the cache. Beyond, its unrolled code is too long.
  static constexpr int kMostDirectTokens = 2;
  // A block is not read in order, so all of it must have been asked for early.
  static constexpr int64_t kPrefetchDistance = kBlockBytes + kPrefetchBytes;

  struct Direct {
    template <int kTokens>
    HWY_NOINLINE static void run(int64_t /*first*/, const std::byte* weights, int blocks, const Record* x,
                                 TileSums* sums) {
      for (int block = 0; block < (Plan::kSpanBlocks == 1 ? 1 : blocks); ++block, weights += kBlockBytes) {
        BlockProduct<kFormat, kTokens>::add(PackedOperands<kFormat>(weights), x, block, sums,
                                            weights + kPrefetchDistance);
      }
    }
  };

  struct Unpacked {
    template <int kTokens>
    HWY_NOINLINE static void run(int64_t first, const UnpackedOperands<kFormat>* unpacked, int blocks, const Record* x,
                                 TileSums* sums, Prefetcher* next, int64_t bytes_per_token) {
      for (int block = 0; block < (Plan::kSpanBlocks == 1 ? 1 : blocks); ++block) {
        next->advance(kTokens * bytes_per_token);
        BlockProduct<kFormat, kTokens>::add(unpacked[block], x + first, block, sums + first, nullptr);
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
