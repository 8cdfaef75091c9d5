// Queries and a tile of cached rows as the operands of two small matrix products, in one of two number formats.
//
// In the 16-bit format each vector is scaled to a length of kLength. No dot product of two can then overflow 32 bits,
// and a value keeps about as many digits as F16 gives it. A latent and the rotary key behind it are scaled apart, since
// nothing ties their sizes together.

#if defined(LOCKSTEP_ATTENTION_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_ATTENTION_TILE_INL_H
#undef LOCKSTEP_ATTENTION_TILE_INL_H
#else
#define LOCKSTEP_ATTENTION_TILE_INL_H
#endif

#include "backend/cpu/kernels/vectors-inl.h"
#include "format/block_formats.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

// The right side of a product is cut into panels of this many columns: [panel][depth][kPanelColumns] words.
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;
constexpr int kPanelColumns = kPanelVectors * kLanes;
constexpr int kMostQueries = 6;  // whose sums for one panel fill the registers

constexpr float kLength = 32700;

template <class Type>
HWY_INLINE void decode_cached_blocks(const std::byte* row, int64_t first, int64_t count, float* out) {
  constexpr BlockFormat kFormat = Type::kFormat;
  const int64_t skipped = first % kFormat.columns;
  const auto* block = reinterpret_cast<blocks::Bytes>(row) + first / kFormat.columns * kFormat.bytes;
  for (int64_t done = 0; done < skipped + count; done += kFormat.columns, block += kFormat.bytes) {
    const Floats scale = hn::Set(kF32, half_to_float(Type::scale_bits(block)));
    LOCKSTEP_UNROLL for (int column = 0; column < kFormat.columns; column += kLanes) {
      uint32_t quads[kLanes / 4];
      LOCKSTEP_UNROLL for (int q = 0; q < kLanes / 4; ++q) quads[q] = Type::quad(block, column / 4 + q);
      constexpr hn::Rebind<uint8_t, decltype(kI32)> kBytes;
      const Words codes =
          hn::PromoteTo(kI32, hn::BitCast(kBytes, hn::LoadU(hn::Repartition<uint32_t, decltype(kBytes)>(), quads)));
      const Floats levels = hn::ConvertTo(kF32, hn::Sub(codes, hn::Set(kI32, kFormat.code_offset)));
      hn::StoreU(hn::Mul(scale, levels), kF32, out + done + column);
    }
  }
  if (skipped != 0) std::memmove(out, out + skipped, count * sizeof(float));
}

// Decodes columns [first, first + count) of a cached row. It may write up to 64 floats past them.
HWY_INLINE void decode_cached(TensorType type, const std::byte* row, int64_t first, int64_t count, float* out) {
  if (type == TensorType::F16) {
    const std::byte* halves = row + 2 * first;
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) hn::StoreU(load_halves(halves + 2 * i), kF32, out + i);
    for (; i < count; ++i) out[i] = half_to_float(load_unaligned<uint16_t>(halves + 2 * i));
  } else if (type == TensorType::F32) {
    std::memcpy(out, row + 4 * first, 4 * count);
  } else if (type == TensorType::Q8_0) {
    decode_cached_blocks<blocks::Q8_0>(row, first, count, out);
  } else {
    decode_cached_blocks<blocks::Q4_0>(row, first, count, out);
  }
}

HWY_INLINE void prefetch_cached(TensorType type, const std::byte* row, int64_t first, int64_t count) {
  const int64_t per_32 = type == TensorType::F16    ? 64
                         : type == TensorType::F32  ? 128
                         : type == TensorType::Q8_0 ? blocks::Q8_0::kFormat.bytes
                                                    : blocks::Q4_0::kFormat.bytes;
  for (int64_t at = first * per_32 / 32; at < (first + count) * per_32 / 32; at += 64) prefetch_line(row + at);
}

struct FloatFormat {
  static constexpr Multiplier kMultiplier = Multiplier::Float;
  static constexpr int kWordValues = 1;
  using Sum = Floats;

  HWY_INLINE static Sum add_products(Sum sum, Words a, Words b) {
    return hn::MulAdd(hn::BitCast(kF32, a), hn::BitCast(kF32, b), sum);
  }
  HWY_INLINE static Floats to_floats(Sum sum) { return sum; }

  HWY_INLINE static float length(const float* /*x*/, int64_t /*count*/) { return 1; }

  // Writes round_up(count, 2 · kLanes) values, the last of them zeros, and returns the factor that restores them.
  HWY_INLINE static float encode(const float* x, int64_t count, float /*length*/, int32_t* out) {
    const int64_t padded = round_up(count, 2 * kLanes);
    for (int64_t i = 0; i < padded; i += kLanes) {
      hn::Store(hn::BitCast(kI32, load_or_zero(x, i, count)), kI32, out + i);
    }
    return 1;
  }

  // The same for a query's softmax weights, which are padded already, and must take in the values' factors.
  HWY_INLINE static float encode_weights(float* weights, const float* /*factors*/, int64_t count, int32_t* out) {
    return encode(weights, count, 1, out);
  }

  // Columns of the word that holds the values of encoded rows `rows`, `rows + stride`, ...
  HWY_INLINE static Words value_words(const int32_t* rows, int64_t /*stride*/, int64_t column) {
    return hn::Load(kI32, rows + column);
  }

  HWY_INLINE static Floats load_or_zero(const float* x, int64_t first, int64_t count) {
    if (HWY_LIKELY(first + kLanes <= count)) return hn::LoadU(kF32, x + first);
    return first >= count ? hn::Zero(kF32) : hn::LoadN(kF32, x + first, count - first);
  }
};

struct Int16Format {
  static constexpr Multiplier kMultiplier = Multiplier::Int16;
  static constexpr int kWordValues = 2;
  using Sum = Words;

  HWY_INLINE static Words add_products(Words sum, Words a, Words b) {
#if HWY_ARCH_X86
    // In place: left to itself, GCC 12 keeps two copies of each sum and spills, which halves the speed.
#if LOCKSTEP_HAS_VNNI
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(add_pair_products(hn::Zero(kI32), a, b).raw));
#endif
    return sum;
#else
    return add_pair_products(sum, a, b);
#endif
  }
  HWY_INLINE static Floats to_floats(Words sum) { return hn::ConvertTo(kF32, sum); }

  HWY_INLINE static float length(const float* x, int64_t count) {
    constexpr int kChains = 4;
    Floats squares[kChains];
    LOCKSTEP_UNROLL for (Floats& sum : squares) sum = hn::Zero(kF32);
    for (int64_t i = 0; i < count; i += kChains * kLanes) {
      LOCKSTEP_UNROLL for (int chain = 0; chain < kChains; ++chain) {
        const Floats values = FloatFormat::load_or_zero(x, i + chain * kLanes, count);
        squares[chain] = hn::MulAdd(values, values, squares[chain]);
      }
    }
    const Floats total = hn::Add(hn::Add(squares[0], squares[1]), hn::Add(squares[2], squares[3]));
    return std::sqrt(hn::ReduceSum(kF32, total) + 1e-30f);
  }

  HWY_INLINE static float encode(const float* x, int64_t count, float length, int32_t* out) {
    round_to_pairs(x, count, kLength / length, out);
    return length * (1 / kLength);
  }

  // A value is at most kLength, so weights that add up to less than 2^16 keep each sum within 32 bits.
  HWY_INLINE static float encode_weights(float* weights, const float* factors, int64_t count, int32_t* out) {
    Floats sum = hn::Zero(kF32);
    Floats largest = hn::Zero(kF32);
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats product = hn::Mul(hn::Load(kF32, weights + i), hn::Load(kF32, factors + i));
      const Floats visible = hn::IfThenElseZero(hn::FirstN(kF32, count - i), product);
      hn::Store(visible, kF32, weights + i);
      sum = hn::Add(sum, visible);
      largest = hn::Max(largest, visible);
    }
    const float bound = std::max(hn::ReduceSum(kF32, sum) / 2, hn::ReduceMax(kF32, largest)) + 1e-30f;
    round_to_pairs(weights, count, kLength / bound, out);
    return bound / kLength;
  }

  HWY_INLINE static Words value_words(const int32_t* rows, int64_t stride, int64_t column) {
    constexpr hn::Rebind<uint16_t, decltype(kI32)> kHalfWords;
    const auto widened = [&](const int32_t* row) HWY_ATTR {
      const auto* bytes = reinterpret_cast<const uint8_t*>(row) + 2 * column;
      return hn::PromoteTo(kI32,
                           hn::BitCast(kHalfWords, hn::LoadU(hn::Repartition<uint8_t, decltype(kHalfWords)>(), bytes)));
    };
    return hn::Or(widened(rows), hn::ShiftLeft<16>(widened(rows + stride)));
  }

 private:
  HWY_INLINE static void round_to_pairs(const float* x, int64_t count, float factor, int32_t* out) {
    const auto rounded = [&](int64_t i) HWY_ATTR {
      const Floats rounder = hn::Set(kF32, kRounder);
      const Floats shifted = hn::MulAdd(FloatFormat::load_or_zero(x, i, count), hn::Set(kF32, factor), rounder);
      return hn::Sub(hn::BitCast(kI32, shifted), hn::BitCast(kI32, rounder));
    };
    for (int64_t i = 0; i < count; i += 2 * kLanes) {
      hn::StoreU(hn::BitCast(kI32, hn::OrderedDemote2To(kI16, rounded(i), rounded(i + kLanes))), kI32, out + i / 2);
    }
  }
};

// Where everything lies in a prepared query and a prepared tile, in words.
template <class Format>
struct TileLayout {
  static constexpr int kParts = 2;
  static constexpr int64_t kQueryHeader = 16;                // each part's factor
  static constexpr int64_t kKeys = kParts * kAttentionTile;  // before them, each part's factor for each row
  static constexpr int64_t kValueDepth = kAttentionTile / Format::kWordValues;
  static constexpr int kBatchRows = 4;  // encoded together, and then transposed

  int64_t part_columns[kParts];
  int64_t part_words[kParts];
  int64_t key_words;
  int64_t value_columns;  // padded to whole panels
  int64_t row_words;      // of an encoded row before it is transposed
  int64_t values;
  int64_t encoded_rows;
  int64_t decoded_rows;
  int64_t decoded_stride;
  int64_t end;

  explicit TileLayout(const TileShape& shape) {
    part_columns[0] = shape.shared && Format::kWordValues > 1 ? shape.value_width : shape.key_width;
    part_columns[1] = shape.key_width - part_columns[0];
    for (int part = 0; part < kParts; ++part)
      part_words[part] = round_up(part_columns[part], 2 * kLanes) / Format::kWordValues;
    key_words = part_words[0] + part_words[1];
    value_columns = round_up(shape.value_width, kPanelColumns);
    row_words = round_up(std::max(key_words, value_columns + 64), 16);
    values = kKeys + key_words * kAttentionTile;
    encoded_rows = values + kValueDepth * value_columns;
    decoded_rows = encoded_rows + kBatchRows * row_words;
    decoded_stride = round_up(std::max(shape.key_width, shape.value_width) + 64, 16);
    end = decoded_rows + kBatchRows * decoded_stride;
  }

  int64_t query_words() const { return kQueryHeader + round_up(key_words, 16); }
  int64_t softmax_floats() const { return kSoftmaxValues + value_columns; }

  // Encodes `count` decoded keys, or one query, and writes part p's factors from factors[p · factor_stride] on. All
  // lengths come first, so that their square roots overlap.
  HWY_INLINE void encode(const float* x, int64_t count, int32_t* words, float* factors, int64_t factor_stride) const {
    for (int part = 0; part < kParts && part_columns[part] > 0; ++part) {
      for (int64_t row = 0; row < count; ++row)
        factors[row] = Format::length(x + row * decoded_stride, part_columns[part]);
      for (int64_t row = 0; row < count; ++row) {
        factors[row] =
            Format::encode(x + row * decoded_stride, part_columns[part], factors[row], words + row * row_words);
      }
      x += part_columns[part];
      words += part_words[part];
      factors += factor_stride;
    }
  }
};

// out[word · kPanelColumns + row] = rows[row · stride + word], for four rows.
HWY_INLINE void transpose_four_rows(const int32_t* rows, int64_t stride, int64_t words, int32_t* out) {
  constexpr hn::Full128<int32_t> kFour;
  constexpr hn::Full128<int64_t> kTwo;
  for (int64_t word = 0; word < words; word += 4) {
    hn::Vec<decltype(kTwo)> pairs[2][2];
    LOCKSTEP_UNROLL for (int half = 0; half < 2; ++half) {
      const auto a = hn::Load(kFour, rows + 2 * half * stride + word);
      const auto b = hn::Load(kFour, rows + (2 * half + 1) * stride + word);
      pairs[0][half] = hn::BitCast(kTwo, hn::InterleaveLower(kFour, a, b));
      pairs[1][half] = hn::BitCast(kTwo, hn::InterleaveUpper(kFour, a, b));
    }
    LOCKSTEP_UNROLL for (int i = 0; i < 2; ++i) {
      int32_t* to = out + (word + 2 * i) * kPanelColumns;
      hn::Store(hn::BitCast(kFour, hn::InterleaveLower(kTwo, pairs[i][0], pairs[i][1])), kFour, to);
      hn::Store(hn::BitCast(kFour, hn::InterleaveUpper(kTwo, pairs[i][0], pairs[i][1])), kFour, to + kPanelColumns);
    }
  }
}

template <class Format>
HWY_FLATTEN void prepare_query(const TileShape& shape, const float* query, float scale, std::byte* out) {
  const TileLayout<Format> layout(shape);
  float factors[2] = {};
  layout.encode(query, 1, reinterpret_cast<int32_t*>(out) + layout.kQueryHeader, factors, 1);
  for (int part = 0; part < 2; ++part) store_unaligned(out + 4 * part, factors[part] * scale);
}

// Rows are filled up with zeros to a whole panel. Columns past a value's width hold whatever bits the
// buffer had, and reach only columns of the result that nothing reads.
template <class Format>
HWY_FLATTEN void prepare_tile(const TileShape& given_shape, const TileRows& rows, std::byte* tile) {
  using Layout = TileLayout<Format>;
  const TileShape shape = given_shape;  // a copy, which the stores below cannot alias
  const Layout layout(shape);
  auto* words = reinterpret_cast<int32_t*>(tile);
  auto* factors = reinterpret_cast<float*>(tile);
  auto* decoded = reinterpret_cast<float*>(words + layout.decoded_rows);
  int32_t* encoded = words + layout.encoded_rows;
  const int64_t first_key = shape.group * shape.key_width;
  const int64_t first_value = shape.group * shape.value_width;
  const bool has_values = !shape.shared && shape.value_width > 0;  // of their own, which are always floats
  constexpr int64_t kAhead = 2 * Layout::kBatchRows;

  for (int64_t first = 0; first < round_up(rows.count, kPanelColumns); first += Layout::kBatchRows) {
    const int64_t count = std::clamp<int64_t>(rows.count - first, 0, Layout::kBatchRows);
    for (int64_t row = count; row < Layout::kBatchRows; ++row) {
      std::fill_n(encoded + row * layout.row_words, layout.row_words, 0);
      factors[first + row] = factors[kAttentionTile + first + row] = 0;
    }
    // Selected rows, and one group's columns of wide rows, are no stream that the hardware would follow.
    for (int64_t row = first + kAhead; row < std::min(rows.count, first + kAhead + Layout::kBatchRows); ++row) {
      prefetch_cached(shape.key_type, rows.keys[row], first_key, shape.key_width);
      if (has_values) prefetch_cached(shape.value_type, rows.values[row], first_value, shape.value_width);
    }
    for (int64_t row = 0; row < count; ++row) {
      decode_cached(shape.key_type, rows.keys[first + row], first_key, shape.key_width,
                    decoded + row * layout.decoded_stride);
    }
    layout.encode(decoded, count, encoded, factors + first, kAttentionTile);
    int32_t* key_panel = words + Layout::kKeys + first / kPanelColumns * kPanelColumns * layout.key_words;
    transpose_four_rows(encoded, layout.row_words, layout.key_words, key_panel + first % kPanelColumns);

    for (int64_t row = 0; row < count && has_values; ++row) {
      decode_cached(shape.value_type, rows.values[first + row], first_value, shape.value_width,
                    reinterpret_cast<float*>(encoded + row * layout.row_words));
    }
    for (int64_t row = 0; row < count; row += Format::kWordValues) {
      int32_t* to = words + layout.values + (first + row) / Format::kWordValues * kPanelColumns;
      for (int64_t column = 0; column < layout.value_columns; column += kPanelColumns) {
        LOCKSTEP_UNROLL for (int i = 0; i < kPanelColumns; i += kLanes) {
          const Words values = Format::value_words(encoded + row * layout.row_words, layout.row_words, column + i);
          hn::Store(values, kI32, to + column * Layout::kValueDepth + i);
        }
      }
    }
  }
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
