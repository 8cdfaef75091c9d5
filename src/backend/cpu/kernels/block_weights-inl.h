// A tile's side of a quantised product: a block straight from the packed layout, or unpacked once for many tokens.

#if defined(LOCKSTEP_BLOCK_WEIGHTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_BLOCK_WEIGHTS_INL_H
#undef LOCKSTEP_BLOCK_WEIGHTS_INL_H
#else
#define LOCKSTEP_BLOCK_WEIGHTS_INL_H
#endif

#include <array>

#include "backend/cpu/kernels/grid_lookup-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

// `v` picks a vector of the tile's rows. All indices but `lap` must be constants once loops are unrolled, and
// a lap's steps must be asked for in order.
template <BlockFormat kFormat>
class PackedWeights {
 public:
  using Plan = BlockPlan<kFormat>;
  using Spread = SpreadIndices<kFormat>;

  HWY_INLINE PackedWeights(const std::byte* block, Spread& spread) : block_(block), spread_(spread) {}

  HWY_INLINE void begin() {
    if constexpr (Spread::kPairs > 0) spread_indices();
  }

  // Asks for one lap's share of what lies `distance` further on. A block is not read in order, so all of it must have
  // been asked for before it is begun.
  HWY_INLINE void begin_lap(int64_t lap, int64_t distance) const {
    constexpr int kLapBytes = kPacked.bytes / Plan::kLaps;
    const std::byte* ahead = block_ + distance + lap * kLapBytes;
    LOCKSTEP_UNROLL for (int offset = 0; offset < kLapBytes; offset += 64) prefetch_line(ahead + offset);
  }

  HWY_INLINE Words weights(int64_t lap, int step, int v) {
    if constexpr (kFormat.has_grid()) {
      constexpr int kPairSteps = Plan::kLapSteps / kLapPairs;
      if (step % kPairSteps == 0) look_up(lap, step / kPairSteps, v);
    }
    if constexpr (!Plan::kIsWide) return levels(lap, step, v);
    const auto bytes = hn::BitCast(kU16, levels(lap, step / 2, v));
    return step % 2 == 0 ? hn::And(hn::BitCast(kI32, bytes), hn::Set(kI32, 0x00FF00FF))
                         : hn::BitCast(kI32, hn::ShiftRight<8>(bytes));
  }

  // A quad of level + kBias.
  HWY_INLINE Words levels(int64_t lap, int quad, int v) const {
    Bits bits;
    if constexpr (kFormat.has_grid()) {
      // x86 looks bytes up by their low nibble and top bit alone, so codes of three bits need no mask.
      constexpr uint32_t kMask = HWY_ARCH_X86 && kSignBit < 3 ? ~0u : 0x0F0F0F0F;
      bits = moved(grid_codes(lap, quad / 4, quad / 2 % 2, v), quad % 2 * 4, 0, kMask);
    } else {
      bits = code_plane<false>(lap, quad, v);
      if constexpr (kPacked.codes.high_bits() > 0) bits = hn::Or(bits, code_plane<true>(lap, quad, v));
    }
    const auto codes = hn::BitCast(kU8, bits);
    if constexpr (kFormat.codebook == Codebook::None) {
      return hn::BitCast(kI32, hn::Sub(codes, hn::Set(kU8, kFormat.code_offset - Plan::kBias)));
    } else {
      return hn::BitCast(kI32, hn::TableLookupBytes(hn::LoadDup128(kU8, kCodebook.data()), codes));
    }
  }

  // What multiplies the partial sums of scale number `index`.
  HWY_INLINE Words group_scale(int index, int v) const {
    auto pair = hn::BitCast(kI16, field(kPacked.group_fields, Plan::kPairsGroups ? index : index / 2, v));
    if constexpr (kFormat.signs == Signs::EachGroup) pair = hn::And(pair, hn::Set(kI16, kFormat.group_scale_mask()));
    if constexpr (kFormat.has_grid()) pair = hn::Add(pair, pair);
    pair = hn::Add(pair, hn::Set(kI16, kFormat.group_scale(0)));
    if constexpr (Plan::kLevelFactor > 1) pair = hn::Mul(pair, hn::Set(kI16, Plan::kLevelFactor));
    if constexpr (Plan::kPairsGroups) return hn::BitCast(kI32, pair);
    if constexpr (Plan::kIsNarrow) return hn::BitCast(kI32, index % 2 == 0 ? hn::DupEven(pair) : hn::DupOdd(pair));
    if constexpr (Plan::kScalesHalves) {
      const auto halves = hn::BitCast(kU16, pair);
      return hn::BitCast(kI32, index % 2 == 0 ? hn::PromoteEvenTo(kU32, halves) : hn::PromoteOddTo(kU32, halves));
    }
    return index % 2 == 0 ? hn::PromoteEvenTo(kI32, pair) : hn::PromoteOddTo(kI32, pair);
  }

  HWY_INLINE Words minimum_pair(int pair, int v) const {
    return field(kPacked.group_fields, kFormat.groups() / 2 + pair, v);
  }

  HWY_INLINE Floats scale(int v) const {
    if constexpr (kFormat.scale_is_exponent) return exponent_scales(v);
    if constexpr (kFormat.scale_divisor == 1) return half_scales(v);
    return hn::Mul(half_scales(v), hn::Set(kF32, 1.0f / kFormat.scale_divisor));
  }

  HWY_INLINE Words exponents(int v) const {
    constexpr hn::Rebind<uint8_t, decltype(kI32)> kBytes;
    const auto* stored = reinterpret_cast<const uint8_t*>(block_) + kPacked.scales_offset + kLanes * v;
    return hn::PromoteTo(kI32, hn::LoadU(kBytes, stored));
  }

  // Whether Plan::kScaleUnit suits all the scales of some consecutive blocks.
  HWY_INLINE static bool scales_fit(const std::byte* first, int blocks) {
    constexpr hn::CappedTag<uint8_t, kTileRows> kBytes;
    const auto* stored = reinterpret_cast<const uint8_t*>(first) + kPacked.scales_offset;
    auto highest = hn::Zero(kBytes);
    for (int block = 0; block < blocks; ++block, stored += kPacked.bytes)
      highest = hn::Max(highest, hn::Sub(hn::LoadU(kBytes, stored), hn::Set(kBytes, Plan::kUnitExponent)));
    return hn::AllFalse(kBytes, hn::Gt(highest, hn::Set(kBytes, 14)));
  }

  HWY_INLINE Floats minimum(int v) const { return load_halves(block_ + kPacked.minimums_offset + 2 * kLanes * v); }

 private:
  using Bits = hn::Vec<decltype(kU32)>;
  static constexpr PackedBlock kPacked = packed_block(kFormat);
  static constexpr int kLapPairs = kPacked.entry_tops.count / Plan::kLaps;  // of entries
  static constexpr int kSignBit = kLapPairs == 2 ? 2 : 3;                   // of a code, just above its digit

  HWY_INLINE const std::byte* word_address(int64_t index, int v) const {
    return block_ + 4 * (index * kTileRows + v * kLanes);
  }
  HWY_INLINE Bits word(int64_t index, int v) const { return hn::BitCast(kU32, load_words(word_address(index, v))); }

  HWY_INLINE static Bits moved(Bits word, int from, int to, uint32_t mask) {
    return hn::And(from >= to ? hn::ShiftRightSame(word, from - to) : hn::ShiftLeftSame(word, to - from),
                   hn::Set(kU32, mask << to));
  }

  HWY_INLINE Words field(PackedPlanes planes, int index, int v) const {
    const auto bits = [&](PackedField f) HWY_ATTR { return moved(word(f.word, v), f.shift, f.place, f.mask); };
    const Bits low = bits(planes.low(index));
    return hn::BitCast(kI32, planes.high_bits() == 0 ? low : hn::Or(low, bits(planes.high(index))));
  }

  HWY_INLINE Floats half_scales(int v) const {
    if constexpr (!kPacked.scale_in_last_word) return load_halves(block_ + kPacked.scales_offset + 2 * kLanes * v);
    const Bits last = word(kPacked.group_fields.end_word() - 1, v);
    const Bits bits = hn::Or(moved(last, 8, 0, 0xFF), moved(last, 24, 8, 0xFF));
    constexpr hn::Rebind<hwy::float16_t, decltype(kF32)> kHalves;
    return hn::PromoteTo(kF32, hn::BitCast(kHalves, hn::TruncateTo(hn::RebindToUnsigned<decltype(kHalves)>(), bits)));
  }

  // The vector form of exponent_scale: for the two subnormal results the second form is the larger.
  HWY_INLINE Floats exponent_scales(int v) const {
    const Words e = exponents(v);
    const Words normal = hn::ShiftLeft<23>(hn::Sub(e, hn::Set(kI32, 1)));
    return hn::BitCast(kF32, hn::Max(normal, hn::ShiftLeft<21>(hn::Add(e, hn::Set(kI32, 1)))));
  }

  // One plane's bits of a quad. A lap has as many words of the plane as the plane has bits.
  template <bool kHigh>
  HWY_INLINE Bits code_plane(int64_t lap, int quad, int v) const {
    constexpr int kBits = kHigh ? kPacked.codes.high_bits() : kPacked.codes.low_bits();
    const auto find = [](int index) { return kHigh ? kPacked.codes.high(index) : kPacked.codes.low(index); };
    const PackedField f = find(Plan::kPairsGroups ? quad / 2 : quad);
    Bits bits = word(f.word + lap * kBits, v);
    if constexpr (Plan::kPairsGroups) {
      const PackedField other = find(quad / 2 + 4);
      const auto first = hn::BitCast(kU16, bits);
      const auto second =
          hn::BitCast(kU16, hn::ShiftRightSame(word(other.word + lap * kBits, v), other.shift - f.shift));
      bits = hn::BitCast(
          kU32, quad % 2 == 0 ? hn::InterleaveEven(kU16, first, second) : hn::InterleaveOdd(kU16, first, second));
    }
    return moved(bits, f.shift, f.place, f.mask);
  }

  // The lap's values of one plane of pairs, as the lowest bits of each half.
  HWY_INLINE Bits lap_pairs(int first_word, int bits, int64_t lap, int v) const {
    const uint64_t place = lap * kLapPairs * bits;
    return hn::ShiftRightSame(word(first_word + place / 16, v), static_cast<int>(place % 16));
  }

  // The indices' bits above the eighth, from bit `place` of each half on.
  HWY_INLINE Bits entry_tops(int64_t lap, int pair, int v, int place) const {
    constexpr PackedPlanes kTops = kPacked.entry_tops;
    const auto plane = [&](PackedField f, int bits) HWY_ATTR {
      return moved(lap_pairs(f.word, bits, lap, v), pair * bits, place + f.place, f.mask);
    };
    Bits tops = hn::Zero(kU32);
    if constexpr (kTops.bits > 0) tops = plane(kTops.low(0), kTops.low_bits());
    if constexpr (kTops.high_bits() > 0) tops = hn::Or(tops, plane(kTops.high(0), kTops.high_bits()));
    return tops;
  }

  // All at once: the scalar loads of an index that was just stored would wait for the vector work before it.
  HWY_INLINE void spread_indices() {
    LOCKSTEP_UNROLL for (int pair = 0; pair < Spread::kPairs; ++pair) {
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        const Bits low = moved(word(pair / 2, v), pair % 2 * 8, 0, 0x00FF00FF);
        const Bits tops = entry_tops(pair / kLapPairs, pair % kLapPairs, v, 8);
        hn::StoreU(hn::Or(low, tops), kU32, spread_.pairs[pair] + v * kLanes);
      }
    }
  }

  // Puts one of the lap's pairs of entries into entries_[pair % 2]. An even pair may bring the next one with it.
  HWY_INLINE void look_up(int64_t lap, int pair, int v) {
    if constexpr (Spread::kPairs > 0) {
      const auto* indices = reinterpret_cast<const std::byte*>(spread_.pairs[lap * kLapPairs + pair] + v * kLanes);
      entries_[v][pair % 2] = insert_entries<kFormat.grid, 1>(kU16, indices)[0];
    } else if (pair % 2 == 0) {
      const int64_t lows = lap * kLapPairs / 2 + pair / 2;
      if constexpr (kPermutesEntries) {
        const Bits tops = hn::Or(entry_tops(lap, pair, v, 0), entry_tops(lap, pair + 1, v, 8));
        entries_[v] = permute_entries<kFormat.grid>(hn::BitCast(kU8, word(lows, v)), hn::BitCast(kU8, tops));
      } else {
        entries_[v] = insert_entries<kFormat.grid, 2>(kU16, word_address(lows, v));
      }
    }
  }

  HWY_INLINE Bits sign_word(int64_t lap, int v) const {
    if constexpr (kFormat.signs == Signs::EachGroup) {
      const int top = static_cast<int>(lap % 2 * 16 + lap / 2 * 4 + 3);
      const Bits raised = hn::ShiftLeftSame(word(kPacked.group_fields.first_word, v), 31 - top);
      return hn::BitCast(kU32, hn::BroadcastSignBit(hn::BitCast(kI32, raised)));
    } else if constexpr (kFormat.signs == Signs::EachEight) {
      const Bits two = hn::And(lap_pairs(kPacked.signs.first_word, 1, lap, v), hn::Set(kU32, 0x00030003));
      return hn::BitCast(kU32, hn::Mul(hn::BitCast(kU16, two), hn::Set(kU16, 0x5555)));
    } else {
      const Bits stored = word(kPacked.signs.first_word + lap, v);
      if constexpr (kFormat.signs == Signs::EachColumn) return stored;
      const Bits seven = hn::And(stored, hn::Set(kU32, kParityMask));
      return hn::Xor(seven, hn::ShiftLeft<2>(seven));
    }
  }

  // Nibbles for the first or second four columns of two neighbouring eights.
  HWY_INLINE Bits grid_codes(int64_t lap, int sixteen, int half, int v) const {
    Bits digits = hn::BitCast(kU32, entries_[v][kLapPairs == 2 ? sixteen : half]);
    if constexpr (kLapPairs == 2) digits = moved(digits, 2 * half, 0, 0x33333333);
    return hn::Or(digits, moved(sign_word(lap, v), sign_place(16 * sixteen + 4 * half), kSignBit, 0x11111111));
  }

  static constexpr std::array<uint8_t, 16> kCodebook = [] {
    std::array<uint8_t, 16> table{};
    for (int code = 0; code < 2 << kSignBit; ++code) {
      table[code] = static_cast<uint8_t>(Plan::level(code % (1 << kSignBit) + (code >> kSignBit) * 8) + Plan::kBias);
    }
    return table;
  }();

  const std::byte* block_;
  Spread& spread_;
  std::array<hn::Vec<decltype(kU16)>, 2> entries_[kTileVectors];
};

// The same values, ready to load. The first tokens to meet the block fill in the weights as they go.
template <BlockFormat kFormat>
struct UnpackedWeights {
  using Plan = BlockPlan<kFormat>;
  static constexpr int kScales = Plan::kLaps * Plan::kLapScales;
  static constexpr int kPairs = (kFormat.groups() + 1) / 2;

  Words weights[Plan::kLaps][Plan::kLapSteps][kTileVectors];
  Words group_scales[kScales][kTileVectors];
  Words minimum_pairs[kPairs][kTileVectors];
  Floats scale[kTileVectors];
  Floats scaled_rounder[kTileVectors];
  Floats minimum[kTileVectors];
  SpreadIndices<kFormat> spread;

  // In place of fill_scales, the scales in Plan::kScaleUnit stand for those of the groups.
  HWY_INLINE void fill_scale_factors(const PackedWeights<kFormat>& packed) {
    LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) group_scales[0][v] =
        hn::Shl(hn::Set(kI32, 0x00010001), hn::Sub(packed.exponents(v), hn::Set(kI32, Plan::kUnitExponent)));
  }

  HWY_INLINE void fill_scales(const PackedWeights<kFormat>& packed) {
    LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      scale[v] = packed.scale(v);
      if constexpr (Plan::kSumsFloatBits) scaled_rounder[v] = hn::Mul(scale[v], hn::Set(kF32, kRounder));
      if constexpr (kFormat.has_minimum) minimum[v] = packed.minimum(v);
      if constexpr (Plan::kHasGroupScales) {
        LOCKSTEP_UNROLL for (int index = 0; index < kScales; index += 2) {
          // Both are read before either is stored, which lets them share their unpacking.
          const Words even = packed.group_scale(index, v);
          group_scales[index + 1][v] = packed.group_scale(index + 1, v);
          group_scales[index][v] = even;
        }
      }
      if constexpr (Plan::kHasGroupScales && kFormat.has_minimum) {
        LOCKSTEP_UNROLL for (int pair = 0; pair < kPairs; ++pair) minimum_pairs[pair][v] = packed.minimum_pair(pair, v);
      }
    }
  }
};

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
