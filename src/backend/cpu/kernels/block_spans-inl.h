// The matrix kernels of the block types: the orders in which a panel's tokens meet a span's blocks.

#if defined(LOCKSTEP_BLOCK_SPANS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_BLOCK_SPANS_INL_H
#undef LOCKSTEP_BLOCK_SPANS_INL_H
#else
#define LOCKSTEP_BLOCK_SPANS_INL_H
#endif

#include "backend/cpu/kernels/block_product-inl.h"
#include "backend/cpu/kernels/flipped_product-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

// As many as leave a block's partial sums in registers.
constexpr int kRunTokens = kTileVectors == 1 ? 8 : 4;

template <BlockFormat kFormat>
struct BlockSpan {
  using Plan = BlockPlan<kFormat>;
  using Record = ActivationRecord<kFormat>;
  static constexpr int64_t kColumns = kSpanColumns;
  static constexpr int64_t kBlockBytes = kTileRows * kFormat.bytes;
  static constexpr int64_t kBytes = Plan::kSpanBlocks * kBlockBytes;

  HWY_INLINE static void prepare(const float* x, int columns, Record& record) { record.fill(x, columns); }
  HWY_INLINE static int block_count(const SpanWeights& span) {
    return Plan::kSpanBlocks == 1 ? 1 : span.columns / kFormat.columns;
  }
};

// All tokens in one run. With one or two, its time goes into reading the weights.
template <BlockFormat kFormat, int kLeast, int kMost>
struct FewTokensSpan : BlockSpan<kFormat> {
  using Base = BlockSpan<kFormat>;
  static constexpr int64_t kLeastTokens = kLeast;
  // Zen 3 reads up to a third faster from several streams, taken a block at a time, if together they look no further
  // ahead than one would. Zen 4, which has VNNI, is reported to prefer one. A grid is slower than the memory.
  static constexpr bool kHasStreams = kMost <= 2 && kFastestQuadMethod == QuadMethod::Narrow && !kFormat.has_grid();
  static constexpr int kTiles = !kHasStreams ? 1 : kFormat.columns == kSpanColumns ? 2 : kTileGroup;
  static constexpr int64_t kDistance =
      kTiles == 1 ? Base::kBlockBytes + kPrefetchBytes : std::max<int64_t>(Base::kBlockBytes, 800);

  HWY_INLINE static void add(const SpanWeights& span, const Base::Record* x, int64_t tokens,
                             const SpanSums<kTiles>& sums) {
    sums.begin_run(0, static_cast<int>(tokens));
    run_with_length<kMost, FewTokensSpan>(static_cast<int>(tokens), 0, span, x, sums.segment);
    sums.end_run(0, static_cast<int>(tokens));
  }

  template <int kTokens>
  HWY_NOINLINE HWY_FLATTEN static void run(int64_t /*first*/, const SpanWeights span,
                                           const Base::Record* HWY_RESTRICT x,
                                           SpanSums<kTiles>::Sums* HWY_RESTRICT sums) {
    UnpackedWeights<kFormat> unpacked;
    for (int64_t block = 0; kTokens >= kLeast && block < Base::block_count(span); ++block) {
#pragma GCC unroll 1
      for (int tile = 0; tile < (kTiles == 1 ? 1 : span.tiles); ++tile) {
        const std::byte* packed = span.first + tile * span.stride + block * Base::kBlockBytes;
        BlockProduct<kFormat, kTokens, WeightSource::Packed, false>(packed, unpacked, x, block)
            .add_to(sums, tile * kTileRows, kDistance);
      }
    }
  }
};

// The first run of tokens leaves the weights unpacked for the others.
template <BlockFormat kFormat>
class ManyTokensSpan : public BlockSpan<kFormat> {
 public:
  using Base = BlockSpan<kFormat>;
  using Record = Base::Record;
  static constexpr int kTiles = 1;
  static constexpr int64_t kLeastTokens = kRunTokens + 1;

  HWY_INLINE static void add(const SpanWeights& span, const Record* x, int64_t tokens, const SpanSums<kTiles>& sums) {
    const int blocks = Base::block_count(span);
    UnpackedWeights<kFormat> unpacked[Base::Plan::kSpanBlocks];
    if constexpr (Base::Plan::kCanWidenByScale) {
      if (PackedWeights<kFormat>::scales_fit(span.first, blocks))
        return add_runs<true>(span.first, unpacked, blocks, x, tokens, sums);
    }
    add_runs<false>(span.first, unpacked, blocks, x, tokens, sums);
  }

 private:
  // In later runs, the sums of a block of several laps stay in registers too.
  static constexpr int kLaterTokens = kTileVectors > 1 && Base::Plan::kLaps > 1 ? 3 : kRunTokens;
  static constexpr int kKeptTokens = kLaterTokens == 3 ? 2 : kRunTokens;

  template <WeightSource kSource, bool kWidensByScale>
  struct Runs {
    template <int kTokens>
    HWY_INLINE static void run(int64_t first, const std::byte* weights, UnpackedWeights<kFormat>* unpacked, int blocks,
                               const Record* x, const SpanSums<kTiles>& sums) {
      sums.begin_run(first, kTokens);
      add_blocks<kTokens>(weights, unpacked, blocks, x + first, sums.segment + first);
      sums.end_run(first, kTokens);
    }

    template <int kTokens>
    HWY_NOINLINE HWY_FLATTEN static void add_blocks(const std::byte* HWY_RESTRICT weights,
                                                    UnpackedWeights<kFormat>* HWY_RESTRICT unpacked, int blocks,
                                                    const Record* HWY_RESTRICT x,
                                                    SpanSums<kTiles>::Sums* HWY_RESTRICT sums) {
      for (int64_t block = 0; block < (Base::Plan::kSpanBlocks == 1 ? 1 : blocks); ++block) {
        BlockProduct<kFormat, kTokens, kSource, kWidensByScale>(weights + block * Base::kBlockBytes, unpacked[block], x,
                                                                block)
            .add_to(sums, 0, Base::kBlockBytes + kPrefetchBytes);
      }
    }
  };

  template <bool kWidensByScale>
  HWY_INLINE static void add_runs(const std::byte* weights, UnpackedWeights<kFormat>* unpacked, int blocks,
                                  const Record* x, int64_t tokens, const SpanSums<kTiles>& sums) {
    Runs<WeightSource::PackedKept, kWidensByScale>::template run<kKeptTokens>(0, weights, unpacked, blocks, x, sums);
    for_even_runs_from<kLaterTokens, Runs<WeightSource::Unpacked, kWidensByScale>>(kKeptTokens, tokens, weights,
                                                                                   unpacked, blocks, x, sums);
  }
};

template <BlockFormat kFormat>
MatrixKernel make_block_kernel() {
  using Plan = BlockPlan<kFormat>;
  using OneOrTwo = FewTokensSpan<kFormat, 1, 2>;
  using OneRun = FewTokensSpan<kFormat, 3, kRunTokens>;
  if constexpr (Plan::kIsWide && Plan::kLaps == 1) {
    return make_matrix_kernel<OneOrTwo, OneRun, ManyTokensSpan<kFormat>, FlippedSpan<kFormat>>(Multiplier::Int8);
  } else {
    return make_matrix_kernel<OneOrTwo, OneRun, ManyTokensSpan<kFormat>>(Plan::kIsWide ? Multiplier::Int16
                                                                                       : Multiplier::Int8);
  }
}

enum class BlockFamily { Short, Long, Grid };

constexpr BlockFamily family_of(BlockFormat format) {
  return format.has_grid()                ? BlockFamily::Grid
         : format.columns == kSpanColumns ? BlockFamily::Long
                                          : BlockFamily::Short;
}

// The kernel of a type of one family. Each family is compiled apart.
template <BlockFamily kFamily>
MatrixKernel block_kernel(TensorType type) {
  MatrixKernel kernel;
  visit_block_type(type, [&]<class Type>(Type) HWY_ATTR {
    if constexpr (family_of(Type::kFormat) == kFamily) kernel = make_block_kernel<Type::kFormat>();
  });
  return kernel;
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
