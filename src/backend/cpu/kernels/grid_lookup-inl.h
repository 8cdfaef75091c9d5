// Replaces indices into a grid by its entries.

#if defined(LOCKSTEP_GRID_LOOKUP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_GRID_LOOKUP_INL_H
#undef LOCKSTEP_GRID_LOOKUP_INL_H
#else
#define LOCKSTEP_GRID_LOOKUP_INL_H
#endif

#include "backend/cpu/kernels/block_plan-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

// AVX-512 looks 64 bytes up in a table of 128 with one instruction.
constexpr bool kPermutesEntries = LOCKSTEP_HAS_VNNI;

// The entries' low bytes, and their high bytes.
template <Grid kGrid>
inline constexpr auto kEntryBytes = [] {
  std::array<std::array<uint8_t, kGridEntries<kGrid>.size()>, 2> bytes{};
  for (size_t i = 0; i < bytes[0].size(); ++i) {
    bytes[0][i] = kGridEntries<kGrid>[i] & 255;
    bytes[1][i] = kGridEntries<kGrid>[i] >> 8;
  }
  return bytes;
}();

// table[low + 256 · top], for a table of kCount bytes.
template <size_t kCount, class Bytes>
HWY_INLINE Bytes permute_bytes(const uint8_t* table, Bytes low, Bytes top) {
  constexpr size_t kHalf = kCount / 2;
  if constexpr (kHalf == hn::MaxLanes(kU8)) {
    return hn::TwoTablesLookupLanes(kU8, hn::LoadU(kU8, table), hn::LoadU(kU8, table + kHalf),
                                    hn::IndicesFromVec(kU8, hn::And(low, hn::Set(kU8, kCount - 1))));
  } else {
    const auto in_upper_half = hn::TestBit(kHalf < 256 ? low : top, hn::Set(kU8, kHalf < 256 ? kHalf : kHalf / 256));
    return hn::IfThenElse(in_upper_half, permute_bytes<kHalf>(table + kHalf, low, top),
                          permute_bytes<kHalf>(table, low, top));
  }
}

// The entries of each word's even bytes as one pair, and those of its odd bytes as another.
template <Grid kGrid, class Bytes>
HWY_INLINE std::array<hn::Vec<decltype(kU16)>, 2> permute_entries(Bytes low, Bytes top) {
  constexpr size_t kCount = kGridEntries<kGrid>.size();
  const Bytes first = permute_bytes<kCount>(kEntryBytes<kGrid>[0].data(), low, top);
  const Bytes second = permute_bytes<kCount>(kEntryBytes<kGrid>[1].data(), low, top);
  return {hn::BitCast(kU16, hn::InterleaveEven(kU8, first, second)),
          hn::BitCast(kU16, hn::InterleaveOdd(kU8, first, second))};
}

// A word's four bytes or two halves.
template <int kParts>
HWY_INLINE std::array<size_t, kParts> split_word(size_t word) {
  std::array<size_t, kParts> parts;
#if HWY_ARCH_X86
  if constexpr (kParts == 4) {
    // GCC 12 would spend two copies on every second byte.
    asm("movzbl %b3, %k0; movzbl %h3, %k1; shr $16, %k3; movzbl %b3, %k2; movzbl %h3, %k3"
        : "=r"(parts[0]), "=R"(parts[1]), "=r"(parts[2]), "+&Q"(word));
    parts[3] = word;
    return parts;
  }
#endif
  LOCKSTEP_UNROLL for (int i = 0; i < kParts; ++i) parts[i] = word >> 32 / kParts * i & ((1 << 32 / kParts) - 1);
  return parts;
}

// The entries of the kPairs pairs of indices in each row's word: its halves, or its even and its odd bytes. An entry
// goes from the grid straight into its lane. Zen 3 is bound by its three addresses a cycle, so indices are loaded a
// word at a time. Gathers, chains of byte shuffles and scalar stores were all slower.
template <Grid kGrid, int kPairs, class Tag>
HWY_INLINE std::array<hn::Vec<Tag>, kPairs> insert_entries(Tag tag, const std::byte* indices) {
  std::array<hn::Vec<Tag>, kPairs> pairs;
  if constexpr (hn::MaxLanes(tag) > 8) {
    const auto lower = insert_entries<kGrid, kPairs>(hn::Half<Tag>(), indices);
    const auto upper = insert_entries<kGrid, kPairs>(hn::Half<Tag>(), indices + hn::MaxLanes(tag));
    LOCKSTEP_UNROLL for (int i = 0; i < kPairs; ++i) pairs[i] = hn::Combine(tag, upper[i], lower[i]);
  } else {
    pairs.fill(hn::Zero(tag));
    LOCKSTEP_UNROLL for (int row = 0; row < 4; ++row) {
      const auto parts = split_word<2 * kPairs>(load_unaligned<uint32_t>(indices + 4 * row));
      LOCKSTEP_UNROLL for (int i = 0; i < 2 * kPairs; ++i) {
        pairs[i % kPairs] = hn::InsertLane(pairs[i % kPairs], 2 * row + i / kPairs, kGridEntries<kGrid>[parts[i]]);
      }
    }
  }
  return pairs;
}

// Pairs of a block's indices, 16 bits each, for insert_entries. Only indices of more than a byte need them.
template <BlockFormat kFormat>
struct SpreadIndices {
  static constexpr int kPairs = kFormat.entry_bits > 8 && !kPermutesEntries ? packed_block(kFormat).codes.count : 0;

  std::array<uint32_t[kTileRows], kPairs> pairs;
};

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
