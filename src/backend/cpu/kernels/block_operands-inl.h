// The two sides of a quantised product, as this instruction set wants them: a token's activations, and a block of a
// tile, straight from the packed layout or unpacked once for many tokens. All follows from the type's BlockFormat.

#if defined(LOCKSTEP_BLOCK_OPERANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_BLOCK_OPERANDS_INL_H
#undef LOCKSTEP_BLOCK_OPERANDS_INL_H
#else
#define LOCKSTEP_BLOCK_OPERANDS_INL_H
#endif

#include <array>
#include <bit>

#include "backend/cpu/kernels/tile_loop-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

template <BlockFormat kFormat>
struct BlockPlan {
  static constexpr int extreme_level(int sign) {
    int extreme = 0;
    for (int code = 0; code < 1 << kFormat.code_bits; ++code) extreme = std::max(extreme, sign * kFormat.level(code));
    return extreme;
  }

  // Unsigned methods multiply level + kBias. Each group's sum starts from -kBias · Σ activations to make up for it.
  static constexpr int kBias = kFastestQuadMethod == QuadMethod::Signed ? 0 : extreme_level(-1);
  static constexpr QuadMethod kMethod = kFastestQuadMethod == QuadMethod::Narrow && extreme_level(1) + kBias > 127
                                            ? QuadMethod::Wide
                                            : kFastestQuadMethod;

  static constexpr int kGroups = kFormat.groups();
  // A step multiplies one word of each row.
  static constexpr int kStepColumns = kMethod == QuadMethod::Wide ? 2 : 4;
  static constexpr int kGroupSteps = kFormat.group_columns / kStepColumns;
  static constexpr int kBlockSteps = kFormat.columns / kStepColumns;
  // The steps of one partial sum. A 16-bit sum may wrap on the way, but its true value provably fits.
  static constexpr int kRunSteps =
      kMethod != QuadMethod::Narrow
          ? kGroupSteps
          : std::min<int>(kGroupSteps,
                          std::bit_floor(32767u / (2 * 127 * std::max(extreme_level(1), extreme_level(-1)))));
  static_assert(kBias == 0 || kRunSteps == kGroupSteps);

  static constexpr bool kHasGroupScales = kFormat.group_bits > 0;
  // Where level · group scale fits a byte, unpacking multiplies them, and a block is then a single dot product.
  static constexpr bool kCanFoldScales = kMethod != QuadMethod::Narrow && kHasGroupScales && extreme_level(-1) == 0 &&
                                         (extreme_level(1) << kFormat.group_bits) <= 127;

  // Kernels loop over laps: the fewest groups after which the codes' shifts repeat. Unrolling more was slower on Zen 3.
  static constexpr int kLapGroups = packed_block(kFormat).codes.high_bits() * kFormat.group_columns == 16 ? 2 : 1;
  static constexpr int kLapSteps = kLapGroups * kGroupSteps;
  static constexpr int kLaps = kGroups / kLapGroups;

  static constexpr int kSpanBlocks = kSpanColumns / kFormat.columns;
  static constexpr int kSpanGroups = kSpanColumns / kFormat.group_columns;
};

// One token's activations for one span.
template <BlockFormat kFormat>
struct ActivationRecord {
  using Plan = BlockPlan<kFormat>;

  uint32_t words[kSpanColumns / Plan::kStepColumns];
  float steps[Plan::kSpanBlocks];
  [[no_unique_address]] std::array<uint32_t, Plan::kBias != 0 ? Plan::kSpanGroups : 0> starts;
  [[no_unique_address]] std::array<int16_t, kFormat.has_minimum ? Plan::kSpanGroups : 0> sums;

  HWY_INLINE void fill(const float* x, int columns) {
    HWY_ALIGN int8_t values[kSpanColumns];
    for (int start = 0; start < columns; start += kFormat.columns) {
      steps[start / kFormat.columns] = quantise_block(x + start, values + start);
    }
    for (int start = 0; start < columns; start += kFormat.group_columns)
      fill_group(values + start, start / kFormat.group_columns);
  }

 private:
  static constexpr hn::Full128<int8_t> kSixteen{};
  static constexpr hn::Full128<int16_t> kEight{};
  static constexpr hn::Full128<uint32_t> kFour{};

  // The vector form of activation_scale and quantise_activation.
  HWY_INLINE static float quantise_block(const float* x, int8_t* out) {
    Words largest = hn::Zero(kI32);
    for (int i = 0; i < kFormat.columns; i += kLanes) {
      largest = hn::Max(largest, hn::BitCast(kI32, hn::Abs(hn::LoadU(kF32, x + i))));
    }
    const ActivationScale scale = activation_scale(hn::ReduceMax(kI32, largest));
    const auto rounded = [&](int i) HWY_ATTR {
      const Floats shifted =
          hn::Add(hn::Mul(hn::LoadU(kF32, x + i), hn::Set(kF32, scale.inverse)), hn::Set(kF32, kRounder));
      return hn::Sub(hn::BitCast(kI32, shifted), hn::BitCast(kI32, hn::Set(kF32, kRounder)));
    };
    constexpr hn::Rebind<int8_t, decltype(kI16)> kBytes;
    for (int i = 0; i < kFormat.columns; i += 2 * kLanes) {
      hn::Store(hn::DemoteTo(kBytes, hn::OrderedDemote2To(kI16, rounded(i), rounded(i + kLanes))), kBytes, out + i);
    }
    return scale.step;
  }

  HWY_INLINE void fill_group(const int8_t* values, int group) {
    auto* out = reinterpret_cast<int8_t*>(words + group * Plan::kGroupSteps);
    auto pair_sums = hn::Zero(kEight);
    for (int i = 0; i < kFormat.group_columns; i += 16) {
      auto bytes = hn::Load(kSixteen, values + i);
      pair_sums = hn::Add(pair_sums, hn::SumsOf2(bytes));
      if constexpr (Plan::kMethod == QuadMethod::Wide) {
        bytes = hn::Per4LaneBlockShuffle<3, 1, 2, 0>(bytes);
        hn::StoreU(hn::BitCast(kSixteen, hn::PromoteLowerTo(kEight, bytes)), kSixteen, out + 2 * i);
        hn::StoreU(hn::BitCast(kSixteen, hn::PromoteUpperTo(kEight, bytes)), kSixteen, out + 2 * i + 16);
      } else {
        hn::StoreU(bytes, kSixteen, out + i);
      }
    }
    // Two sums: of each quad's first two columns, and of its last two. They are the halves of a Narrow word.
    pair_sums = hn::Add(pair_sums, hn::BitCast(kEight, hn::Shuffle1032(hn::BitCast(kFour, pair_sums))));
    pair_sums = hn::Add(pair_sums, hn::BitCast(kEight, hn::Shuffle2301(hn::BitCast(kFour, pair_sums))));
    const uint32_t both = hn::GetLane(hn::BitCast(kFour, pair_sums));
    const int low = static_cast<int16_t>(both);
    const int high = static_cast<int16_t>(both >> 16);
    if constexpr (kFormat.has_minimum) sums[group] = static_cast<int16_t>(low + high);
    if constexpr (Plan::kBias != 0) {
      starts[group] = Plan::kMethod == QuadMethod::Narrow
                          ? static_cast<uint16_t>(-Plan::kBias * low) | static_cast<uint32_t>(-Plan::kBias * high) << 16
                          : static_cast<uint32_t>(-Plan::kBias * (low + high));
    }
  }
};

// A block of a tile in the packed layout. `v` picks a vector of the tile's rows. All indices but `lap` must be
// constants once loops are unrolled.
template <BlockFormat kFormat>
class PackedOperands {
 public:
  using Plan = BlockPlan<kFormat>;

  explicit PackedOperands(const std::byte* block) : block_(block) {}

  HWY_INLINE Words weights(int64_t lap, int step, int v) const {
    if constexpr (Plan::kMethod != QuadMethod::Wide) return levels(lap, step, v);
    const auto bytes = hn::BitCast(hn::RebindToUnsigned<decltype(kI16)>(), levels(lap, step / 2, v));
    return step % 2 == 0 ? hn::And(hn::BitCast(kI32, bytes), hn::Set(kI32, 0x00FF00FF))
                         : hn::BitCast(kI32, hn::ShiftRight<8>(bytes));
  }

  // Asks for one lap's share of what lies a block and kPrefetchBytes further on. A block is not read in order, so all
  // of it must have been asked for before it is begun.
  HWY_INLINE void prefetch(int64_t lap) const {
    constexpr int kLapBytes = kPacked.bytes / Plan::kLaps;
    const std::byte* ahead = block_ + kPacked.bytes + kPrefetchBytes + lap * kLapBytes;
    LOCKSTEP_UNROLL for (int offset = 0; offset < kLapBytes; offset += 64) prefetch_line(ahead + offset);
  }

  // In both halves of the word for the Narrow method, and otherwise as a whole word.
  HWY_INLINE Words group_scale(int group, int v) const {
    const auto stored = hn::BitCast(kI16, field(kPacked.group_fields, group / 2, v));
    const auto pair = hn::Sub(stored, hn::Set(kI16, kFormat.group_scale_offset));
    if constexpr (Plan::kMethod == QuadMethod::Narrow) {
      return hn::BitCast(kI32, group % 2 == 0 ? hn::DupEven(pair) : hn::DupOdd(pair));
    }
    return group % 2 == 0 ? hn::PromoteEvenTo(kI32, pair) : hn::PromoteOddTo(kI32, pair);
  }

  HWY_INLINE Words minimum_pair(int pair, int v) const {
    return field(kPacked.group_fields, Plan::kGroups / 2 + pair, v);
  }

  HWY_INLINE Floats scale(int v) const {
    if constexpr (!kFormat.scale_is_exponent) return load_halves(block_ + kPacked.scales_offset + 2 * kLanes * v);
    constexpr hn::Rebind<uint8_t, decltype(kI32)> kBytes;
    const auto* stored = reinterpret_cast<const uint8_t*>(block_) + kPacked.scales_offset + kLanes * v;
    const Words e = hn::PromoteTo(kI32, hn::LoadU(kBytes, stored));
    // exponent_scale: for the two subnormal results the second form is the larger.
    const Words normal = hn::ShiftLeft<23>(hn::Sub(e, hn::Set(kI32, 1)));
    return hn::BitCast(kF32, hn::Max(normal, hn::ShiftLeft<21>(hn::Add(e, hn::Set(kI32, 1)))));
  }

  HWY_INLINE Floats minimum(int v) const { return load_halves(block_ + kPacked.minimums_offset + 2 * kLanes * v); }

 private:
  static constexpr PackedBlock kPacked = packed_block(kFormat);

  HWY_INLINE Words bits(PackedField f, int64_t later_words, int v) const {
    const auto word = hn::BitCast(kU32, load_words(block_ + 4 * ((f.word + later_words) * kTileRows + v * kLanes)));
    const auto moved =
        f.shift >= f.place ? hn::ShiftRightSame(word, f.shift - f.place) : hn::ShiftLeftSame(word, f.place - f.shift);
    return hn::BitCast(kI32, hn::And(moved, hn::Set(kU32, f.mask << f.place)));
  }

  // Only the codes have laps.
  HWY_INLINE Words field(PackedPlanes planes, int index, int v, int64_t laps = 0) const {
    constexpr int kLapQuads = Plan::kLapGroups * kFormat.group_columns / 4;
    const Words low = bits(planes.low(index), laps * (kLapQuads * planes.low_bits() / 8), v);
    if (planes.high_bits() == 0) return low;
    return hn::Or(low, bits(planes.high(index), laps * (kLapQuads * planes.high_bits() / 8), v));
  }

  // A quad of level + kBias.
  HWY_INLINE Words levels(int64_t lap, int quad, int v) const {
    const auto codes = hn::BitCast(kU8, field(kPacked.codes, quad, v, lap));
    if constexpr (kFormat.codebook == Codebook::None) {
      return hn::BitCast(kI32, hn::Sub(codes, hn::Set(kU8, kFormat.code_offset - Plan::kBias)));
    } else {
      return hn::BitCast(kI32, hn::TableLookupBytes(hn::LoadDup128(kU8, kCodebook.data()), codes));
    }
  }

  static constexpr std::array<uint8_t, 16> kCodebook = [] {
    std::array<uint8_t, 16> table{};
    for (int code = 0; code < 16; ++code) table[code] = static_cast<uint8_t>(kFormat.level(code) + Plan::kBias);
    return table;
  }();

  const std::byte* block_;
};

// The same values, ready to load. The first tokens to meet the block fill in the weights as they go.
template <BlockFormat kFormat>
struct UnpackedOperands {
  using Plan = BlockPlan<kFormat>;

  Words weights[Plan::kLaps][Plan::kLapSteps][kTileVectors];
  Words group_scales[Plan::kGroups][kTileVectors];
  Words minimum_pairs[(Plan::kGroups + 1) / 2][kTileVectors];
  Floats scale[kTileVectors];
  Floats minimum[kTileVectors];

  HWY_INLINE void fill_all_but_weights(const PackedOperands<kFormat>& packed) {
    LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      scale[v] = packed.scale(v);
      if constexpr (kFormat.has_minimum) minimum[v] = packed.minimum(v);
      if constexpr (Plan::kHasGroupScales) {
        LOCKSTEP_UNROLL for (int pair = 0; pair < Plan::kGroups / 2; ++pair) {
          // Both are read before either is stored, which lets them share their unpacking.
          const Words even = packed.group_scale(2 * pair, v);
          group_scales[2 * pair + 1][v] = packed.group_scale(2 * pair + 1, v);
          group_scales[2 * pair][v] = even;
          if constexpr (kFormat.has_minimum) minimum_pairs[pair][v] = packed.minimum_pair(pair, v);
        }
      }
    }
  }
};

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
