// One block of any type: 16 rows by a few tokens. A lane is a row and activations are broadcast, so no
// sum crosses lanes, and a token's arithmetic is the same whatever its neighbours.

#if defined(LOCKSTEP_BLOCK_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_BLOCK_PRODUCT_INL_H
#undef LOCKSTEP_BLOCK_PRODUCT_INL_H
#else
#define LOCKSTEP_BLOCK_PRODUCT_INL_H
#endif

#include "backend/cpu/kernels/activation_record-inl.h"
#include "backend/cpu/kernels/block_weights-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

// Where a run of tokens gets a block's weights.
enum class WeightSource {
  Packed,      // it is the only run
  PackedKept,  // it is the first, and leaves them unpacked
  Unpacked,
};

template <BlockFormat kFormat, int kTokens, WeightSource kSource, bool kWidensByScale>
class BlockProduct {
 public:
  using Plan = BlockPlan<kFormat>;
  using Record = ActivationRecord<kFormat>;

  // `x` has the tokens' records of the span whose block number `block` this is.
  HWY_INLINE BlockProduct(const std::byte* packed, UnpackedWeights<kFormat>& unpacked, const Record* x, int64_t block)
      : packed_(packed, unpacked.spread), unpacked_(unpacked), x_(x), block_(block) {}

  // Into the tokens' sums from `first_row` on. Weights are prefetched `distance` ahead.
  template <class Sums>
  HWY_INLINE void add_to(Sums* sums, int first_row, int64_t distance) {
    if constexpr (kSource != WeightSource::Unpacked) {
      packed_.begin();
      if constexpr (kWidensByScale) {
        unpacked_.fill_scale_factors(packed_);
      } else {
        unpacked_.fill_scales(packed_);
      }
    }
    Dots dots;
    [[maybe_unused]] Dots odd_dots;  // a second chain for each folded sum, to hide the instruction's latency
    clear(dots);
    clear(odd_dots);
#pragma GCC unroll 1
    for (int64_t lap = 0; lap < Plan::kLaps; ++lap) {
      if constexpr (kSource != WeightSource::Unpacked) packed_.begin_lap(lap, distance);
      if constexpr (kSource != WeightSource::Packed && kPrefetchesRecords) prefetch_next_records(lap);
      if constexpr (kFolded) {
        LOCKSTEP_UNROLL for (int step = 0; step < Plan::kLapSteps; ++step)
            add_step(lap, step, step % 2 == 0 ? dots : odd_dots);
      } else {
        LOCKSTEP_UNROLL for (int run = 0; run < Plan::kLapRuns; ++run) add_run(lap, run, dots);
      }
    }
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) dots[t][v] = hn::Add(dots[t][v], odd_dots[t][v]);
    }
    if constexpr (kWidensByScale) {
      finish_scaled(dots, sums, first_row);
    } else {
      finish(dots, sums, first_row);
    }
  }

 private:
  using Dots = Words[kTokens][kTileVectors];
  static constexpr bool kFolded = Plan::kCanFoldScales && kSource != WeightSource::Packed;
  // The hardware's own prefetching keeps up with the other records, which are smaller.
  static constexpr bool kPrefetchesRecords = Plan::kIsWide || (Plan::kIsNarrow && Plan::kLaps == 1);

  HWY_INLINE static void clear(Dots& dots) {
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) dots[t][v] = hn::Zero(kI32);
    }
  }

  HWY_INLINE int64_t span_lap(int64_t lap) const { return block_ * Plan::kLaps + lap; }

  HWY_INLINE void prefetch_next_records(int64_t lap) const {
    constexpr int kLapBytes = kTokens * sizeof(Record) / Plan::kSpanLaps;
    const auto* ahead = reinterpret_cast<const std::byte*>(x_ + kTokens) + span_lap(lap) * kLapBytes;
    LOCKSTEP_UNROLL for (int offset = 0; offset < kLapBytes; offset += 64) __builtin_prefetch(ahead + offset);
  }

  HWY_INLINE Words group_scale(int64_t lap, int step, int v) const {
    return unpacked_.group_scales[lap * Plan::kLapScales + step * Plan::kLapScales / Plan::kLapSteps][v];
  }

  HWY_INLINE Words weights_of(int64_t lap, int step, int v) {
    Words weights;
    if constexpr (kSource == WeightSource::Unpacked) {
      weights = unpacked_.weights[lap][step][v];
    } else {
      weights = packed_.weights(lap, step, v);
      if constexpr (kFolded) {
        const auto factor = hn::DupEven(hn::BitCast(kI16, group_scale(lap, step, v)));
        weights = hn::BitCast(kI32, hn::Mul(hn::BitCast(kI16, weights), factor));
      }
      if constexpr (kSource == WeightSource::PackedKept) unpacked_.weights[lap][step][v] = weights;
    }
    if constexpr (kTokens > 1) pin(weights);
    return weights;
  }

  HWY_INLINE void add_step(int64_t lap, int step, Dots& sums) {
    Words weights[kTileVectors];
    LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) weights[v] = weights_of(lap, step, v);
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        sums[t][v] = add_products<Plan::kMethod>(sums[t][v], weights[v], &x_[t].words[span_lap(lap)][step]);
      }
    }
  }

  // One partial sum, times its group's scale.
  HWY_INLINE void add_run(int64_t lap, int run, Dots& dots) {
    const int first = run * Plan::kRunSteps;
    Dots partial;
    clear(partial);
    if constexpr (Plan::kBias != 0) {
      LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
        const Words start = broadcast_word(&x_[t].starts[span_lap(lap) * Plan::kLapRuns + run]);
        LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) partial[t][v] = start;
      }
    }
    LOCKSTEP_UNROLL for (int i = 0; i < Plan::kRunSteps; ++i) add_step(lap, first + i, partial);
    LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      Words scale = hn::Set(kI32, Plan::kIsNarrow ? 0x00010001 : 1);
      if constexpr (Plan::kHasGroupScales || kWidensByScale) scale = group_scale(lap, first, v);
      LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
        dots[t][v] = Plan::kIsNarrow || (Plan::kScalesHalves && Plan::kHasGroupScales)
                         ? add_pair_products(dots[t][v], partial[t][v], scale)
                         : hn::Add(dots[t][v], hn::Mul(partial[t][v], scale));
      }
    }
  }

  HWY_INLINE void find_minimum_dots(Dots& dots) const {
    clear(dots);
    LOCKSTEP_UNROLL for (int pair = 0; pair < UnpackedWeights<kFormat>::kPairs; ++pair) {
      LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
        LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          if constexpr (Plan::kHasGroupScales) {
            dots[t][v] =
                add_products<QuadMethod::Wide>(dots[t][v], unpacked_.minimum_pairs[pair][v], &x_[t].sums[2 * pair]);
          } else {
            dots[t][v] = hn::Set(kI32, x_[t].sums[block_]);
          }
        }
      }
    }
  }

  // The vector form of add_block.
  template <class Sums>
  HWY_INLINE void finish(const Dots& dots, Sums* sums, int first_row) const {
    Dots minimum_dots;
    if constexpr (kFormat.has_minimum) find_minimum_dots(minimum_dots);
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        Floats value = Plan::kSumsFloatBits
                           ? hn::MulSub(unpacked_.scale[v], hn::BitCast(kF32, dots[t][v]), unpacked_.scaled_rounder[v])
                           : hn::Mul(unpacked_.scale[v], hn::ConvertTo(kF32, dots[t][v]));
        if constexpr (kFormat.has_minimum) {
          value = hn::NegMulAdd(unpacked_.minimum[v], hn::ConvertTo(kF32, minimum_dots[t][v]), value);
        }
        add_term(value, x_[t].steps[block_], sums[t] + first_row + v * kLanes);
      }
    }
  }

  template <class Sums>
  HWY_INLINE void finish_scaled(const Dots& dots, Sums* sums, int first_row) const {
    LOCKSTEP_UNROLL for (int t = 0; t < kTokens; ++t) {
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v)
          add_term(hn::ConvertTo(kF32, dots[t][v]), x_[t].steps_times_unit[block_], sums[t] + first_row + v * kLanes);
    }
  }

  PackedWeights<kFormat> packed_;
  UnpackedWeights<kFormat>& unpacked_;
  const Record* x_;
  int64_t block_;
};

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
