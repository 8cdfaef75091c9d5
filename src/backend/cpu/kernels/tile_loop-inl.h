// The one loop of all matrix products: tiles of 16 rows, spans of columns, and sums by segments.

#if defined(LOCKSTEP_TILE_LOOP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_TILE_LOOP_INL_H
#undef LOCKSTEP_TILE_LOOP_INL_H
#else
#define LOCKSTEP_TILE_LOOP_INL_H
#endif

#include "backend/cpu/kernels/vectors-inl.h"
#include "backend/packed_layout.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

constexpr int kTileVectors = kTileRows / kLanes;

using TileSums = float[kTileRows];  // one token's

// Adds the tokens' sums of a segment to their totals, which are in `before` unless this is the first, and clears them.
HWY_INLINE void end_segment(TileSums* segment, const TileSums* before, int64_t tokens, float* after,
                            int64_t after_stride) {
  for (int64_t t = 0; t < tokens; ++t) {
    LOCKSTEP_UNROLL for (int i = 0; i < kTileRows; i += kLanes) {
      const Floats total = before != nullptr ? hn::Load(kF32, before[t] + i) : hn::Zero(kF32);
      hn::StoreU(hn::Add(total, hn::Load(kF32, segment[t] + i)), kF32, after + t * after_stride + i);
      hn::Store(hn::Zero(kF32), kF32, segment[t] + i);
    }
  }
}

// A Span has a Record, kBytes for a tile's kSpanColumns, and
//     static void add(const std::byte* weights, int columns, const Record* records, int64_t tokens, TileSums* sums)
template <class Span>
void multiply_tiles(const std::byte* weights, int64_t columns, const std::byte* panel, View out) {
  const int64_t tokens = out.tokens;
  HWY_ALIGN TileSums segment[kPanelTokens];
  HWY_ALIGN TileSums total[kPanelTokens];
  std::memset(segment, 0, tokens * sizeof(TileSums));
  for (int64_t row = 0; row < out.width; row += kTileRows) {
    for (int64_t t = 0; t < tokens; ++t) __builtin_prefetch(out.at(t) + row, 1, 2);
    const bool whole_tile = out.width - row >= kTileRows;
    const auto* records = reinterpret_cast<const typename Span::Record*>(panel);
    for (int64_t column = 0; column < columns; records += tokens) {
      const int64_t span_columns = std::min(kSpanColumns, columns - column);
      Span::add(weights, static_cast<int>(span_columns), records, tokens, segment);
      weights += Span::kBytes * span_columns / kSpanColumns;
      column += span_columns;
      const TileSums* before = column > kSegmentColumns ? total : nullptr;
      if (column == columns && whole_tile) {
        end_segment(segment, before, tokens, out.data + row, out.token_stride);
      } else if (column == columns || column % kSegmentColumns == 0) {
        end_segment(segment, before, tokens, total[0], kTileRows);
      }
    }
    for (int64_t t = 0; t < tokens && !whole_tile; ++t) std::copy_n(total[t], out.width - row, out.at(t) + row);
  }
}

// Span::prepare(const float* x, int columns, Record& record) makes one record.
template <class Span>
void prepare_token(const float* x, int64_t columns, std::byte* panel, int64_t token, int64_t tokens) {
  auto* record = reinterpret_cast<typename Span::Record*>(panel) + token;
  for (int64_t column = 0; column < columns; column += kSpanColumns, record += tokens) {
    Span::prepare(x + column, static_cast<int>(std::min(kSpanColumns, columns - column)), *record);
  }
}

template <class Span>
MatrixKernel make_matrix_kernel() {
  return {sizeof(typename Span::Record), Span::kMultiplier, prepare_token<Span>, multiply_tiles<Span>};
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
