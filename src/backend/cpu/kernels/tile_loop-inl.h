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

// Where the tokens' sums of one span of kRows rows go. Each run of tokens ends its own segment, so that the misses of
// an output, which has lines of its own for each token, pass while the next run multiplies.
template <int kRows>
struct SumsOfRows {
  using Sums = float[kRows];  // one token's

  Sums* segment;
  const Sums* before = nullptr;  // the totals of earlier segments, if any
  float* after = nullptr;        // the new totals, if this span ends its segment
  int64_t after_stride = 0;

  HWY_INLINE void begin_run(int64_t first, int tokens) const {
    if (after == nullptr) return;
    for (int64_t t = first; t < first + tokens; ++t) {
      LOCKSTEP_UNROLL for (int i = 0; i < kRows; i += kTileRows) prefetch_to_write(after + t * after_stride + i);
    }
  }

  HWY_INLINE void end_run(int64_t first, int tokens) const {
    if (after == nullptr) return;
    for (int64_t t = first; t < first + tokens; ++t) {
      LOCKSTEP_UNROLL for (int i = 0; i < kRows; i += kLanes) {
        const Floats total = before != nullptr ? hn::Load(kF32, before[t] + i) : hn::Zero(kF32);
        hn::StoreU(hn::Add(total, hn::Load(kF32, segment[t] + i)), kF32, after + t * after_stride + i);
        hn::Store(hn::Zero(kF32), kF32, segment[t] + i);
      }
    }
  }
};

using SpanSums = SumsOfRows<kTileRows>;
using TileSums = SpanSums::Sums;

HWY_INLINE void add_term(Floats value, float step, float* sums) {
  hn::Store(hn::MulAdd(value, hn::Set(kF32, step), hn::Load(kF32, sums)), kF32, sums);
}

// Some columns of neighbouring tiles.
struct SpanWeights {
  const std::byte* first;
  int columns;
  int tiles;
  int64_t tile_bytes;
};

// A Span takes up to kRows rows and kColumns columns at a time, which are kBytes of each tile. It has a Record, and
//     static void add(const SpanWeights& weights, const Record* x, int64_t tokens, const SumsOfRows<kRows>& sums)
template <class Span>
void multiply_tiles(const std::byte* tiles, int64_t columns, const std::byte* panel, View out) {
  using Sums = SumsOfRows<Span::kRows>;
  const int64_t tokens = out.tokens;
  const int64_t tile_bytes = Span::kBytes * columns / Span::kColumns;
  HWY_ALIGN typename Sums::Sums segment[kPanelTokens];
  HWY_ALIGN typename Sums::Sums total[kPanelTokens];
  std::memset(segment, 0, tokens * sizeof(segment[0]));
  for (int64_t row = 0; row < out.width; row += Span::kRows) {
    const int64_t rows = std::min<int64_t>(Span::kRows, out.width - row);
    const bool whole = rows == Span::kRows;
    SpanWeights weights{tiles + row / kTileRows * tile_bytes, 0, static_cast<int>(tile_count(rows)), tile_bytes};
    const auto* records = reinterpret_cast<const typename Span::Record*>(panel);
    for (int64_t column = 0; column < columns; records += tokens, weights.first += Span::kBytes) {
      weights.columns = static_cast<int>(std::min(Span::kColumns, columns - column));
      column += weights.columns;
      const auto* before = column > kSegmentColumns ? total : nullptr;
      Sums sums{segment};
      if (column == columns && whole) {
        sums = {segment, before, out.data + row, out.token_stride};
      } else if (column == columns || column % kSegmentColumns == 0) {
        sums = {segment, before, total[0], Span::kRows};
      }
      Span::add(weights, records, tokens, sums);
    }
    for (int64_t t = 0; t < tokens && !whole; ++t) std::copy_n(total[t], rows, out.at(t) + row);
  }
}

// Span::prepare(const float* x, int columns, Record& record) makes one record.
template <class Span>
void prepare_token(const float* x, int64_t columns, std::byte* panel, int64_t token, int64_t tokens) {
  auto* record = reinterpret_cast<typename Span::Record*>(panel) + token;
  for (int64_t column = 0; column < columns; column += Span::kColumns, record += tokens) {
    Span::prepare(x + column, static_cast<int>(std::min(Span::kColumns, columns - column)), *record);
  }
}

template <class Span>
MatrixKernel make_matrix_kernel() {
  return {kSpanColumns / Span::kColumns * sizeof(typename Span::Record), Span::kMultiplier, prepare_token<Span>,
          multiply_tiles<Span>};
}

// Panels of Many::kLeastTokens or more go to Many. Both give the same bits.
template <class Few, class Many>
MatrixKernel make_matrix_kernel() {
  return {std::max(make_matrix_kernel<Few>().record_bytes, make_matrix_kernel<Many>().record_bytes), Few::kMultiplier,
          [](const float* x, int64_t columns, std::byte* panel, int64_t token, int64_t tokens) HWY_ATTR {
            (tokens < Many::kLeastTokens ? prepare_token<Few> : prepare_token<Many>)(x, columns, panel, token, tokens);
          },
          [](const std::byte* tiles, int64_t columns, const std::byte* panel, View out) HWY_ATTR {
            (out.tokens < Many::kLeastTokens ? multiply_tiles<Few> : multiply_tiles<Many>)(tiles, columns, panel, out);
          }};
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
