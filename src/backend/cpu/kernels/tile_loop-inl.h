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

// Where the tokens' sums of one span of kTiles tiles go. Each run of tokens ends its own segment, so that the misses of
// an output, which has lines of its own for each token, pass while the next run multiplies.
template <int kTiles>
struct SpanSums {
  using Sums = float[kTiles * kTileRows];  // one token's

  Sums* segment;
  const Sums* before = nullptr;  // the totals of earlier segments, if any
  float* after = nullptr;        // the new totals, if this span ends its segment
  int64_t token_stride = 0;      // these two of `after`
  int64_t tile_stride = 0;

  HWY_INLINE void begin_run(int64_t first, int tokens) const {
    if (after == nullptr) return;
    for (int64_t t = first; t < first + tokens; ++t) {
      LOCKSTEP_UNROLL for (int tile = 0; tile < kTiles; ++tile)
          prefetch_to_write(after + t * token_stride + tile * tile_stride);
    }
  }

  HWY_INLINE void end_run(int64_t first, int tokens) const {
    if (after == nullptr) return;
    for (int64_t t = first; t < first + tokens; ++t) {
      LOCKSTEP_UNROLL for (int i = 0; i < kTiles * kTileRows; i += kLanes) {
        const Floats total = before != nullptr ? hn::Load(kF32, before[t] + i) : hn::Zero(kF32);
        hn::StoreU(hn::Add(total, hn::Load(kF32, segment[t] + i)), kF32,
                   after + t * token_stride + i / kTileRows * tile_stride + i % kTileRows);
        hn::Store(hn::Zero(kF32), kF32, segment[t] + i);
      }
    }
  }
};

HWY_INLINE void add_term(Floats value, float step, float* sums) {
  hn::Store(hn::MulAdd(value, hn::Set(kF32, step), hn::Load(kF32, sums)), kF32, sums);
}

// The same columns of some tiles.
struct SpanWeights {
  const std::byte* first;
  int columns;
  int tiles;
  int64_t stride;
};

// A Span takes up to kColumns columns of up to kTiles tiles. It has a Record, kBytes for kColumns of one tile, and
//     static void add(const SpanWeights& weights, const Record* x, int64_t tokens, const SpanSums<kTiles>& sums)
template <class Span>
void multiply_tiles(const std::byte* tiles, int64_t columns, const std::byte* panel, View out) {
  using Sums = SpanSums<Span::kTiles>;
  const int64_t tokens = out.tokens;
  const int64_t tile_bytes = Span::kBytes * columns / Span::kColumns;
  HWY_ALIGN typename Sums::Sums segment[kPanelTokens];
  HWY_ALIGN typename Sums::Sums total[kPanelTokens];
  std::memset(segment, 0, tokens * sizeof(segment[0]));
  // The tiles that go together lie far apart, so that each place in the group reads one long stream. The rest come
  // last.
  const int64_t groups = out.width / (Span::kTiles * kTileRows);
  const int64_t rest = tile_count(out.width) - groups * Span::kTiles;
  for (int64_t group = 0; group < groups + (rest > 0 ? 1 : 0); ++group) {
    const bool whole = group < groups;
    const int64_t tile = whole ? group : groups * Span::kTiles;
    SpanWeights weights{tiles + tile * tile_bytes, 0, whole ? Span::kTiles : static_cast<int>(rest),
                        (whole ? groups : 1) * tile_bytes};
    const auto* records = reinterpret_cast<const typename Span::Record*>(panel);
    for (int64_t column = 0; column < columns; records += tokens, weights.first += Span::kBytes) {
      weights.columns = static_cast<int>(std::min(Span::kColumns, columns - column));
      column += weights.columns;
      const auto* before = column > kSegmentColumns ? total : nullptr;
      Sums sums{segment};
      if (column == columns && whole) {
        sums = {segment, before, out.data + tile * kTileRows, out.token_stride, groups * kTileRows};
      } else if (column == columns || column % kSegmentColumns == 0) {
        sums = {segment, before, total[0], Span::kTiles * kTileRows, kTileRows};
      }
      Span::add(weights, records, tokens, sums);
    }
    for (int64_t t = 0; t < tokens && !whole; ++t)
      std::copy_n(total[t], out.width - tile * kTileRows, out.at(t) + tile * kTileRows);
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

// A panel goes to the last of the spans whose kLeastTokens it reaches, or else to the first. All give the same bits.
template <class Span, class... Later>
struct SpanChoice {
  static constexpr int64_t kRecordBytes = kSpanColumns / Span::kColumns * sizeof(typename Span::Record);

  static void prepare(const float* x, int64_t columns, std::byte* panel, int64_t token, int64_t tokens) {
    if constexpr (sizeof...(Later) > 0) {
      if (tokens >= std::min({Later::kLeastTokens...}))
        return SpanChoice<Later...>::prepare(x, columns, panel, token, tokens);
    }
    prepare_token<Span>(x, columns, panel, token, tokens);
  }

  static void multiply(const std::byte* tiles, int64_t columns, const std::byte* panel, View out) {
    if constexpr (sizeof...(Later) > 0) {
      if (out.tokens >= std::min({Later::kLeastTokens...}))
        return SpanChoice<Later...>::multiply(tiles, columns, panel, out);
    }
    multiply_tiles<Span>(tiles, columns, panel, out);
  }
};

template <class... Spans>
MatrixKernel make_matrix_kernel(Multiplier multiplier) {
  return {std::max({SpanChoice<Spans>::kRecordBytes...}), multiplier, SpanChoice<Spans...>::prepare,
          SpanChoice<Spans...>::multiply};
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
