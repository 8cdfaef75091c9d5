// A token's side of a quantised product.

#if defined(LOCKSTEP_ACTIVATION_RECORD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_ACTIVATION_RECORD_INL_H
#undef LOCKSTEP_ACTIVATION_RECORD_INL_H
#else
#define LOCKSTEP_ACTIVATION_RECORD_INL_H
#endif

#include <array>

#include "backend/cpu/kernels/block_plan-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

template <int kColumns>
HWY_INLINE uint32_t largest_magnitude_bits(const float* x) {
  Words largest = hn::Zero(kI32);
  LOCKSTEP_UNROLL for (int i = 0; i < kColumns; i += kLanes) {
    largest = hn::Max(largest, hn::BitCast(kI32, hn::Abs(hn::LoadU(kF32, x + i))));
  }
  return hn::ReduceMax(kI32, largest);
}

// The vector form of quantise_activation.
template <int kColumns>
HWY_INLINE void quantise_block(const float* x, float inverse, int8_t* out) {
  const auto rounded = [&](int i) HWY_ATTR {
    const Floats shifted = hn::Add(hn::Mul(hn::LoadU(kF32, x + i), hn::Set(kF32, inverse)), hn::Set(kF32, kRounder));
    return hn::Sub(hn::BitCast(kI32, shifted), hn::BitCast(kI32, hn::Set(kF32, kRounder)));
  };
  const auto halves = [&](int i) HWY_ATTR { return hn::OrderedDemote2To(kI16, rounded(i), rounded(i + kLanes)); };
  // In the widest stores, since a load that spans two recent ones must wait for both to retire.
  if constexpr (kColumns < 4 * kLanes) {
    constexpr hn::Rebind<int8_t, decltype(kI16)> kBytes;
    hn::Store(hn::DemoteTo(kBytes, halves(0)), kBytes, out);
  } else {
    for (int i = 0; i < kColumns; i += 4 * kLanes)
      hn::Store(hn::OrderedDemote2To(kI8, halves(i), halves(i + 2 * kLanes)), kI8, out + i);
  }
}

// One token's activations for one span.
template <BlockFormat kFormat>
struct ActivationRecord {
  using Plan = BlockPlan<kFormat>;

  uint32_t words[Plan::kSpanLaps][Plan::kLapSteps];
  float steps[Plan::kSpanBlocks];
  [[no_unique_address]] std::array<float, Plan::kCanWidenByScale ? Plan::kSpanBlocks : 0> steps_times_unit;
  [[no_unique_address]] std::array<uint32_t, Plan::kBias != 0 ? Plan::kSpanLaps * Plan::kLapRuns : 0> starts;
  [[no_unique_address]] std::array<int16_t, kFormat.has_minimum ? kSpanColumns / kFormat.group_columns : 0> sums;

  HWY_INLINE void fill(const float* x, int columns) {
    HWY_ALIGN int8_t values[kSpanColumns];
    const int blocks = columns / kFormat.columns;
    // In two passes, so that a block's reduction and divisions pass while others are at work.
    float inverses[Plan::kSpanBlocks];
    for (int block = 0; block < blocks; ++block) {
      const ActivationScale scale =
          activation_scale(largest_magnitude_bits<kFormat.columns>(x + block * kFormat.columns));
      steps[block] = scale.step;
      if constexpr (Plan::kCanWidenByScale) steps_times_unit[block] = scale.step * Plan::kScaleUnit;
      inverses[block] = scale.inverse;
    }
    for (int block = 0; block < blocks; ++block) {
      quantise_block<kFormat.columns>(x + block * kFormat.columns, inverses[block], values + block * kFormat.columns);
    }
    for (int lap = 0; lap < columns / kLapColumns; ++lap) fill_lap(values + lap * kLapColumns, lap);
  }

 private:
  static constexpr hn::Full128<int8_t> kSixteen{};
  static constexpr hn::Full128<int16_t> kEight{};
  static constexpr hn::Full128<int32_t> kFour{};
  using Sixteen = hn::Vec<decltype(kSixteen)>;
  using Eight = hn::Vec<decltype(kEight)>;

  // Half of a lap's columns, in the order in which the weights come.
  HWY_INLINE static Sixteen arranged(const int8_t* values, int half) {
    const Sixteen own = hn::Load(kSixteen, values + 16 * half);
    if constexpr (Plan::kIsWide) return hn::Per4LaneBlockShuffle<3, 1, 2, 0>(own);
    if constexpr (kFormat.has_grid()) {
      return hn::TableLookupBytes(
          own, hn::Dup128VecFromValues(kSixteen, 0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15));
    }
    if constexpr (!Plan::kPairsGroups) return own;
    const Eight first = hn::BitCast(kEight, hn::Load(kSixteen, values));
    const Eight second = hn::BitCast(kEight, hn::Load(kSixteen, values + 16));
    return hn::BitCast(
        kSixteen, half == 0 ? hn::InterleaveLower(kEight, first, second) : hn::InterleaveUpper(kEight, first, second));
  }

  // Leaves in each of a run's kQuads words the sums of all their low halves, and of all their high halves.
  template <int kQuads>
  HWY_INLINE static void add_up_runs(Eight (&pair_sums)[2]) {
    if constexpr (kQuads == 8) pair_sums[0] = hn::Add(pair_sums[0], pair_sums[1]);
    for (Eight& s : pair_sums) {
      s = hn::Add(s, hn::BitCast(kEight, hn::Shuffle2301(hn::BitCast(kFour, s))));
      if constexpr (kQuads > 2) s = hn::Add(s, hn::BitCast(kEight, hn::Shuffle1032(hn::BitCast(kFour, s))));
    }
  }

  HWY_INLINE void fill_lap(const int8_t* values, int lap) {
    auto* out = reinterpret_cast<int8_t*>(words[lap]);
    Eight pair_sums[2];
    LOCKSTEP_UNROLL for (int half = 0; half < 2; ++half) {
      const Sixteen bytes = arranged(values, half);
      pair_sums[half] = hn::SumsOf2(bytes);
      if constexpr (Plan::kIsWide) {
        hn::StoreU(hn::BitCast(kSixteen, hn::PromoteLowerTo(kEight, bytes)), kSixteen, out + 32 * half);
        hn::StoreU(hn::BitCast(kSixteen, hn::PromoteUpperTo(kEight, bytes)), kSixteen, out + 32 * half + 16);
      } else {
        hn::StoreU(bytes, kSixteen, out + 16 * half);
      }
    }
    constexpr int kRunQuads = 8 / Plan::kLapRuns;
    add_up_runs<kRunQuads>(pair_sums);
    LOCKSTEP_UNROLL for (int run = 0; run < Plan::kLapRuns; ++run) {
      const int32_t both = hn::ExtractLane(hn::BitCast(kFour, pair_sums[run * kRunQuads / 4]), run * kRunQuads % 4);
      note_run(lap * Plan::kLapRuns + run, static_cast<int16_t>(both), both >> 16);
    }
  }

  HWY_INLINE void note_run(int run, int low, int high) {
    if constexpr (kFormat.has_minimum && Plan::kPairsGroups) {
      sums[2 * run] = static_cast<int16_t>(low);
      sums[2 * run + 1] = static_cast<int16_t>(high);
    } else if constexpr (kFormat.has_minimum) {
      constexpr int kGroupRuns = Plan::kLapRuns / Plan::kLapGroups;
      sums[run / kGroupRuns] = static_cast<int16_t>((run % kGroupRuns == 0 ? 0 : sums[run / kGroupRuns]) + low + high);
    }
    if constexpr (Plan::kBias != 0) {
      starts[run] = Plan::kIsNarrow
                        ? static_cast<uint16_t>(-Plan::kBias * low) | static_cast<uint32_t>(-Plan::kBias * high) << 16
                        : (Plan::kSumsFloatBits ? float_bits(kRounder) : 0) - Plan::kBias * (low + high);
    }
  }
};

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
