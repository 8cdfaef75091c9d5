// How this instruction set multiplies a block type. All follows from the type's BlockFormat.
//
// A step multiplies one word of each row, a run of steps makes one partial sum, and a lap is 32 columns. Kernels loop
// over laps; unrolling more was slower on Zen 3.

#if defined(LOCKSTEP_BLOCK_PLAN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_BLOCK_PLAN_INL_H
#undef LOCKSTEP_BLOCK_PLAN_INL_H
#else
#define LOCKSTEP_BLOCK_PLAN_INL_H
#endif

#include <bit>
#include <numeric>

#include "backend/cpu/kernels/tile_loop-inl.h"
#include "format/grids.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

constexpr int kLapColumns = 32;

template <BlockFormat kFormat>
struct BlockPlan {
  // What all levels of a grid share moves to the group scales, which lets 16-bit sums run for longer.
  static constexpr int kLevelFactor = [] {
    int factor = kFormat.has_grid() ? 0 : 1;
    for (int code = 0; code < 1 << kFormat.code_bits; ++code) factor = std::gcd(factor, kFormat.level(code));
    return factor;
  }();
  static constexpr int level(int code) { return kFormat.level(code) / kLevelFactor; }

  static constexpr int extreme_level(int sign) {
    int extreme = 0;
    for (int code = 0; code < 1 << kFormat.code_bits; ++code) extreme = std::max(extreme, sign * level(code));
    return extreme;
  }
  static constexpr int kLargestLevel = std::max(extreme_level(1), extreme_level(-1));

  // The largest Σ |level| whose products with activations provably fit 16 bits. Such a sum may wrap on the way.
  static constexpr int kLevelsIn16Bits = 32767 / 127;

  // The most Narrow steps that one 16-bit sum takes. Four of them are one entry of a grid, and a small grid has no
  // entry of large levels only.
  static constexpr int narrow_steps() {
    if constexpr (kFormat.grid == Grid::Iq2Xxs) {
      int largest = 0;
      for (int entry = 0; entry < 1 << kFormat.entry_bits; ++entry) {
        int sum = 0;
        for (int column = 0; column < 8; ++column) sum += level(grid_digit<kFormat.grid>(entry, column));
        largest = std::max(largest, sum);
      }
      if (largest <= kLevelsIn16Bits) return 4;
    }
    return std::bit_floor<unsigned>(kLevelsIn16Bits / (2 * kLargestLevel));
  }

  // Unsigned methods multiply level + kBias. Each partial sum starts from -kBias · Σ activations to make up for it.
  static constexpr int kBias = kFastestQuadMethod == QuadMethod::Signed ? 0 : extreme_level(-1);
  static constexpr QuadMethod kMethod = kFastestQuadMethod == QuadMethod::Narrow && extreme_level(1) + kBias > 127
                                            ? QuadMethod::Wide
                                            : kFastestQuadMethod;
  static constexpr bool kIsNarrow = kMethod == QuadMethod::Narrow;
  static constexpr bool kIsWide = kMethod == QuadMethod::Wide;

  static constexpr int kLaps = kFormat.columns / kLapColumns;
  static constexpr int kLapGroups = kLapColumns / kFormat.group_columns;
  static constexpr int kLapSteps = kLapColumns / (kIsWide ? 2 : 4);
  // The two 16-bit sums of a word then belong to a lap's two groups, so that they are widened half as often.
  static constexpr bool kPairsGroups = kIsNarrow && kLapGroups == 2 && !kFormat.has_grid() && narrow_steps() >= 8;
  static constexpr int kLapScales = kPairsGroups ? 1 : kLapGroups;
  static constexpr int kRunSteps = std::min(kLapSteps / kLapScales, kIsNarrow ? narrow_steps() : kLapSteps);
  static constexpr int kLapRuns = kLapSteps / kRunSteps;

  static constexpr bool kHasGroupScales = kFormat.group_bits > 0;
  // Where level · group scale fits a byte, unpacking multiplies them, and a block is then a single dot product.
  static constexpr bool kCanFoldScales =
      !kIsNarrow && kHasGroupScales && extreme_level(-1) == 0 && (extreme_level(1) << kFormat.group_bits) <= 127;
  // Whether a partial sum meets its scale in a 16-bit multiplication, which costs less than a 32-bit one.
  static constexpr bool kScalesHalves =
      kIsNarrow || (LOCKSTEP_HAS_VNNI && kLargestLevel * kFormat.group_columns <= kLevelsIn16Bits);
  // A short block's 32-bit sum can start from kRounder's bits. It is then the float kRounder + dot, which needs no
  // converting, and scale · kRounder is exact, so one FMA gives the bits of scale · dot. (An MXFP4 scale above 2^104
  // overflows here, and is reported like any other value that is not finite.)
  static constexpr bool kSumsFloatBits = !kIsNarrow && kBias != 0 && kLaps == 1;
  // A scale that is a power of two, from kScaleUnit to 2^14 times that, can be the factor that widens 16-bit sums. The
  // unit then goes into the activations' step. No product is rounded either way, so the bits are the same.
  static constexpr bool kCanWidenByScale = kIsNarrow && kFormat.scale_is_exponent;
  static constexpr float kScaleUnit = 0x1p-15f;
  static constexpr int kUnitExponent = 128 - 15;  // as it is stored

  static constexpr int kSpanBlocks = kSpanColumns / kFormat.columns;
  static constexpr int kSpanLaps = kSpanColumns / kLapColumns;
};

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
