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

// Where the tokens' sums of one span go. Each run of tokens ends its own segment, so that the misses of an output,
// which has a line for each token, pass while the next run multiplies.
struct SpanSums {
  TileSums* segment;
  const TileSums* before = nullptr;  // the totals of earlier segments, if any
  float* after = nullptr;            // the new totals, if this span ends its segment
  int64_t after_stride = 0;

  HWY_INLINE void begin_run(int64_t first, int tokens) const {
    if (after == nullptr) return;
    for (int64_t t = first; t < first + tokens; ++t) prefetch_to_write(after + t * after_stride);
  }

  HWY_INLINE void end_run(int64_t first, int tokens) const {
    if (after == nullptr) return;
    for (int64_t t = first; t < first + tokens; ++t) {
      LOCKSTEP_UNROLL for (int i = 0; i < kTileRows; i += kLanes) {
        const Floats total = before != nullptr ? hn::Load(kF32, before[t] + i) : hn::Zero(kF32);
        hn::StoreU(hn::Add(total, hn::Load(kF32, segment[t] + i)), kF32, after + t * after_stride + i);
        hn::Store(hn::Zero(kF32), kF32, segment[t] + i);
      }
    }
  }
};

// A Span has a Record, kBytes for a tile's kSpanColumns, and
//     static void add(const std::byte* weights, int columns, const Record* x, int64_t tokens, const SpanSums& sums)
template <class Span>
void multiply_tiles(const std::byte* weights, int64_t columns, const std::byte* panel, View out) {
  const int64_t tokens = out.tokens;
  HWY_ALIGN TileSums segment[kPanelTokens];
  HWY_ALIGN TileSums total[kPanelTokens];
  std::memset(segment, 0, tokens * sizeof(TileSums));
  for (int64_t row = 0; row < out.width; row += kTileRows) {
    const bool whole_tile = out.width - row >= kTileRows;
    const auto* records = reinterpret_cast<const typename Span::Record*>(panel);
    for (int64_t column = 0; column < columns; records += tokens) {
      const int64_t span_columns = std::min(kSpanColumns, columns - column);
      column += span_columns;
      const TileSums* before = column > kSegmentColumns ? total : nullptr;
      SpanSums sums{segment};
      if (column == columns && whole_tile) {
        sums = {segment, before, out.data + row, out.token_stride};
      } else if (column == columns || column % kSegmentColumns == 0) {
        sums = {segment, before, total[0], kTileRows};
      }
      Span::add(weights, static_cast<int>(span_columns), records, tokens, sums);
      weights += Span::kBytes * span_columns / kSpanColumns;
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
