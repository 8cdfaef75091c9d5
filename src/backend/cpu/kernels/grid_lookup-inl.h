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

// Puts the entries of one row's word of indices into that row's lanes.
template <Grid kGrid, int kRow, class Eight, size_t kPairs>
HWY_INLINE void insert_row(uint32_t word, std::array<Eight, kPairs>& pairs) {
#if HWY_ARCH_X86
  if constexpr (kPairs == 2) {
    // Left to itself, GCC copies every second byte twice, or spills it.
    size_t index;
    asm("movzbl %b[word], %k[index]; vpinsrw %[low], (%[grid], %[index], 2), %[even], %[even];"
        "movzbl %h[word], %k[index]; vpinsrw %[low], (%[grid], %[index], 2), %[odd], %[odd];"
        "shr $16, %[word];"
        "movzbl %b[word], %k[index]; vpinsrw %[high], (%[grid], %[index], 2), %[even], %[even];"
        "movzbl %h[word], %k[index]; vpinsrw %[high], (%[grid], %[index], 2), %[odd], %[odd]"
        : [even] "+x"(pairs[0].raw), [odd] "+x"(pairs[1].raw), [word] "+&Q"(word), [index] "=&R"(index)
        : [grid] "r"(kGridEntries<kGrid>.data()), [low] "i"(2 * kRow), [high] "i"(2 * kRow + 1));
    return;
  }
#endif
  constexpr int kBits = 16 / kPairs;
  LOCKSTEP_UNROLL for (size_t i = 0; i < 2 * kPairs; ++i) {
    const uint16_t entry = kGridEntries<kGrid>[word >> kBits * i & ((1 << kBits) - 1)];
    pairs[i % kPairs] = hn::InsertLane(pairs[i % kPairs], 2 * kRow + i / kPairs, entry);
  }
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
    [&]<int... kRow>(std::integer_sequence<int, kRow...>) HWY_ATTR {
      (insert_row<kGrid, kRow>(load_unaligned<uint32_t>(indices + 4 * kRow), pairs), ...);
    }(std::make_integer_sequence<int, 4>());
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
