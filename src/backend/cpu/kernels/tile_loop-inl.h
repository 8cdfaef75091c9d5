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

// Asks for weights ahead of their use, a few lines at a time, so that memory works while the multipliers do.
class Prefetcher {
 public:
  Prefetcher(const std::byte* from, int64_t bytes) : next_(from), end_(from + bytes) {}

  HWY_INLINE void advance(int64_t bytes) {
    for (const std::byte* stop = std::min(end_, next_ + bytes); next_ < stop; next_ += 64) prefetch_line(next_);
  }

 private:
  const std::byte* next_;
  const std::byte* end_;
};

// A Span has a Record, kBytes for a tile's kSpanColumns, and
//     static void add(const std::byte* weights, int columns, const Record* records, int64_t tokens, TileSums* sums)
template <class Span>
void multiply_tiles(const std::byte* weights, int64_t columns, const std::byte* panel, View out) {
  const int64_t tokens = out.tokens;
  HWY_ALIGN TileSums segment[kPanelTokens];
  HWY_ALIGN TileSums total[kPanelTokens];
  for (int64_t row = 0; row < out.width; row += kTileRows) {
    for (int64_t t = 0; t < tokens; ++t) {
      __builtin_prefetch(out.at(t) + row, 1, 2);
      for (int i = 0; i < kTileRows; i += kLanes) {
        hn::Store(hn::Zero(kF32), kF32, segment[t] + i);
        hn::Store(hn::Zero(kF32), kF32, total[t] + i);
      }
    }
    const auto* records = reinterpret_cast<const typename Span::Record*>(panel);
    for (int64_t column = 0; column < columns; records += tokens) {
      const int64_t span_columns = std::min(kSpanColumns, columns - column);
      Span::add(weights, static_cast<int>(span_columns), records, tokens, segment);
      weights += Span::kBytes * span_columns / kSpanColumns;
      column += span_columns;
      if (column % kSegmentColumns != 0 && column != columns) continue;
      for (int64_t t = 0; t < tokens; ++t) {
        for (int i = 0; i < kTileRows; i += kLanes) {
          hn::Store(hn::Add(hn::Load(kF32, total[t] + i), hn::Load(kF32, segment[t] + i)), kF32, total[t] + i);
          hn::Store(hn::Zero(kF32), kF32, segment[t] + i);
        }
      }
    }
    for (int64_t t = 0; t < tokens; ++t) {
      if (out.width - row < kTileRows) {
        std::copy_n(total[t], out.width - row, out.at(t) + row);
      } else {
        for (int i = 0; i < kTileRows; i += kLanes) hn::StoreU(hn::Load(kF32, total[t] + i), kF32, out.at(t) + row + i);
      }
    }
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
