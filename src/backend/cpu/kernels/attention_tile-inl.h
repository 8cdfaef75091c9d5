// Queries and a tile of cached rows as the operands of two small matrix products. A latent and the rotary key behind it
// are two parts that are scaled apart, since nothing ties their sizes together.

#if defined(LOCKSTEP_ATTENTION_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_ATTENTION_TILE_INL_H
#undef LOCKSTEP_ATTENTION_TILE_INL_H
#else
#define LOCKSTEP_ATTENTION_TILE_INL_H
#endif

#include <utility>

#include "backend/cpu/kernels/attention_formats-inl.h"
#include "backend/cpu/kernels/cached_rows-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

// The right side of a product is cut into panels of this many columns: [panel][depth][kPanelColumns] words.
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;
constexpr int kPanelColumns = kPanelVectors * kLanes;
constexpr int kMostQueries = 6;  // whose sums for one panel fill the registers
constexpr int kBatchRows = 4;    // encoded together

// Where everything lies in a prepared query and a prepared tile, in words. A 16-bit word of a query or key holds two
// columns that are kLanes apart, and one of the values holds two neighbouring rows.
template <class Format>
struct TileLayout {
  static constexpr int kParts = 2;
  static constexpr int64_t kQueryHeader = 16;                // each part's factor
  static constexpr int64_t kKeys = kParts * kAttentionTile;  // before them, each part's factor for each row
  // The spare row keeps a cached row's share of each panel out of the same cache set.
  static constexpr int64_t kValueStride = kAttentionTile / Format::kWordValues + 1;

  int64_t part_columns[kParts];
  int64_t part_words[kParts];
  int64_t key_words;
  int64_t value_columns;  // padded to whole panels
  int64_t values;
  int64_t decoded_rows;
  int64_t decoded_stride;
  int64_t end;

  explicit TileLayout(const TileShape& shape) {
    part_columns[0] = shape.shared && Format::kWordValues > 1 ? shape.value_width : shape.key_width;
    part_columns[1] = shape.key_width - part_columns[0];
    for (int part = 0; part < kParts; ++part)
      part_words[part] = round_up(part_columns[part], kPaddedColumns) / Format::kWordValues;
    key_words = part_words[0] + part_words[1];
    value_columns = round_up(shape.value_width, kPanelColumns);
    values = kKeys + key_words * kAttentionTile;
    decoded_rows = values + kValueStride * value_columns;
    decoded_stride = round_up(std::max(shape.key_width, shape.value_width) + 64, 16);
    end = decoded_rows + kBatchRows * decoded_stride;
  }

  int64_t query_words() const { return kQueryHeader + round_up(key_words, 16); }
};

template <class Format>
HWY_FLATTEN void prepare_query(const TileShape& shape, const float* query, float scale, std::byte* out) {
  const TileLayout<Format> layout(shape);
  int32_t* words = reinterpret_cast<int32_t*>(out) + layout.kQueryHeader;
  for (int part = 0; part < layout.kParts; query += layout.part_columns[part++]) {
    const auto load = [&, count = layout.part_columns[part]](int64_t first) HWY_ATTR {
      if (HWY_LIKELY(first + kLanes <= count)) return hn::LoadU(kF32, query + first);
      return first >= count ? hn::Zero(kF32) : hn::LoadN(kF32, query + first, count - first);
    };
    const int64_t columns = layout.part_words[part] * Format::kWordValues;
    const float length = Format::length(load, columns);
    const Floats factor = hn::Set(kF32, Format::kLength / length);
    for (int64_t i = 0; i < columns; i += Format::kWordValues * kLanes, words += kLanes) {
      const Words last = Format::encode(load(i + (Format::kWordValues - 1) * kLanes), factor);
      hn::Store(Format::join(Format::encode(load(i), factor), last), kI32, words);
    }
    store_unaligned(out + 4 * part, length * (1 / Format::kLength) * scale);
  }
}

// out[word · kPanelColumns + row] = rows[row][word], for four rows.
HWY_INLINE void store_transposed(const Words (&rows)[4], int32_t* out) {
  constexpr hn::ScalableTag<int64_t> kI64;
  constexpr hn::Full128<int32_t> kFour;
  LOCKSTEP_UNROLL for (int word = 0; word < 4; ++word) {
    const auto two_rows = [&](int row) HWY_ATTR {
      return hn::BitCast(kI64, word < 2 ? hn::InterleaveLower(kI32, rows[row], rows[row + 1])
                                        : hn::InterleaveUpper(kI32, rows[row], rows[row + 1]));
    };
    const Words blocks = hn::BitCast(kI32, word % 2 == 0 ? hn::InterleaveLower(kI64, two_rows(0), two_rows(2))
                                                         : hn::InterleaveUpper(kI64, two_rows(0), two_rows(2)));
    [&]<int... kBlock>(std::integer_sequence<int, kBlock...>) HWY_ATTR {
      (hn::Store(hn::ExtractBlock<kBlock>(blocks), kFour, out + (4 * kBlock + word) * kPanelColumns), ...);
    }(std::make_integer_sequence<int, kLanes / 4>());
  }
}

// Some columns of a panel's worth of cached rows.
struct PartSource {
  TensorType type;
  const std::byte* const* rows;
  int64_t count;  // of rows; zeros stand in for the rest
  int64_t first_column;
  int64_t columns;
};

// Columns past a value's width keep whatever bits the buffer had, and reach only columns of the result that nothing
// reads.
struct PartTarget {
  float* factors;
  int32_t* keys;  // or null
  int32_t* values;
  int64_t value_columns;
  int64_t value_stride;  // in rows of words, from one panel to the next
  float* decoded;        // room for kBatchRows rows
  int64_t decoded_stride;
};

template <class Format, class Value>
HWY_INLINE void encode_rows(const Value* const (&rows)[kBatchRows], int64_t first, int64_t columns,
                            const PartTarget to) {
  constexpr int kValues = Format::kWordValues;
  Floats factors[kBatchRows];
  LOCKSTEP_UNROLL for (int row = 0; row < kBatchRows; ++row) {
    const float length = Format::length([&](int64_t i) HWY_ATTR { return load_values(rows[row] + i); }, columns);
    factors[row] = hn::Set(kF32, Format::kLength / length);
    to.factors[first + row] = length * (1 / Format::kLength);
  }
  for (int64_t column = 0; column < columns; column += kValues * kLanes) {
    Words encoded[kValues][kBatchRows];
    LOCKSTEP_UNROLL for (int i = 0; i < kValues; ++i) {
      const uint64_t at = column + i * kLanes;
      LOCKSTEP_UNROLL for (int row = 0; row < kBatchRows; ++row) {
        encoded[i][row] = Format::encode(load_values(rows[row] + at), factors[row]);
      }
      if (column >= to.value_columns) continue;
      int32_t* values =
          to.values + (at / kPanelColumns * to.value_stride + first / kValues) * kPanelColumns + at % kPanelColumns;
      LOCKSTEP_UNROLL for (int row = 0; row < kBatchRows; row += kValues) {
        hn::Store(Format::join(encoded[i][row], encoded[i][row + kValues - 1]), kI32,
                  values + row / kValues * kPanelColumns);
      }
    }
    if (to.keys == nullptr) continue;
    Words keys[kBatchRows];
    LOCKSTEP_UNROLL for (int row = 0; row < kBatchRows; ++row) keys[row] =
        Format::join(encoded[0][row], encoded[kValues - 1][row]);
    store_transposed(keys, to.keys + column / kValues * kPanelColumns + first);
  }
}

// Writes kPanelColumns rows, and calls before(first) for each batch of them. Halves are read where they lie. Anything
// else is decoded first.
template <class Format, class Before>
HWY_NOINLINE HWY_FLATTEN void write_part(const PartSource from, const PartTarget to, const Before& before) {
  const int64_t padded = round_up(from.columns, kPaddedColumns);
  for (int64_t first = 0; first < kPanelColumns; first += kBatchRows) {
    before(first);
    if (from.type == TensorType::F16 && first + kBatchRows <= from.count && padded == from.columns) {
      const hwy::float16_t* rows[kBatchRows];
      LOCKSTEP_UNROLL for (int row = 0; row < kBatchRows; ++row) {
        const std::byte* start = from.rows[first + row];
        asm("" : "+r"(start));  // GCC would gather the four in a vector, and take them apart again through memory
        rows[row] = reinterpret_cast<const hwy::float16_t*>(start) + from.first_column;
      }
      encode_rows<Format>(rows, first, padded, to);
      continue;
    }
    const float* rows[kBatchRows];
    for (int row = 0; row < kBatchRows; ++row) {
      float* decoded = to.decoded + row * to.decoded_stride;
      const bool exists = first + row < from.count;
      if (exists) decode_cached(from.type, from.rows[first + row], from.first_column, from.columns, decoded);
      std::fill(decoded + (exists ? from.columns : 0), decoded + padded, 0.0f);
      rows[row] = decoded;
    }
    encode_rows<Format>(rows, first, padded, to);
  }
}

template <class Format>
void prepare_tile(const TileShape& shape, const TileRows& rows, std::byte* tile) {
  const TileLayout<Format> layout(shape);
  auto* words = reinterpret_cast<int32_t*>(tile);
  const int64_t first_key = rows.first_group * shape.key_width;
  const int64_t first_value = rows.first_group * shape.value_width;
  const auto nothing = [](int64_t) {};
  for (int64_t first = 0; first < rows.count; first += kPanelColumns) {
    // Selected rows, and one group's columns of wide rows, are no stream that the hardware would follow.
    const auto prefetch = [&](int64_t batch) HWY_ATTR {
      const int64_t ahead = first + batch + 2 * kBatchRows;
      for (int64_t row = ahead; row < std::min(rows.count, ahead + kBatchRows); ++row) {
        prefetch_cached(shape.key_type, rows.keys[row], first_key, shape.key_width);
        if (shape.has_own_values()) prefetch_cached(shape.value_type, rows.values[row], first_value, shape.value_width);
      }
    };
    PartSource from{shape.key_type, rows.keys + first, rows.count - first, first_key, layout.part_columns[0]};
    PartTarget to{reinterpret_cast<float*>(words) + first,
                  words + layout.kKeys + first * layout.key_words,
                  words + layout.values + first / Format::kWordValues * kPanelColumns,
                  shape.shared ? layout.value_columns : 0,
                  layout.kValueStride,
                  reinterpret_cast<float*>(words + layout.decoded_rows),
                  layout.decoded_stride};
    write_part<Format>(from, to, prefetch);
    if (shape.has_own_values()) {  // which are floats, so their factors are the keys' too
      to.keys = nullptr;
      to.value_columns = layout.value_columns;
      write_part<Format>({shape.value_type, rows.values + first, from.count, first_value, shape.value_width}, to,
                         nothing);
    } else if (layout.part_columns[1] > 0) {
      from.first_column += std::exchange(from.columns, layout.part_columns[1]);
      to.factors += kAttentionTile;
      to.keys += layout.part_words[0] * kPanelColumns;
      to.value_columns = 0;
      write_part<Format>(from, to, nothing);
    }
  }
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
