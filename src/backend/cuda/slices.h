#pragma once

// Each operation cuts its work into slices whose temporaries fit a budget. The planner reads the same sums, also in a
// build without CUDA.

#include <algorithm>

#include "backend/packed_layout.h"

namespace lockstep::gpu {

constexpr int64_t kMostStagedBytes = 16 << 20;  // of pinned memory in one piece
constexpr int64_t kMostSliceItems = 32768;      // a grid's second and third dimensions end at 65,535

// Items of one size within a budget; always at least one.
struct Slice {
  int64_t item_bytes;
  int64_t budget;

  int64_t items() const { return std::clamp<int64_t>(budget / item_bytes, 1, kMostSliceItems); }
  int64_t bytes(int64_t wanted) const { return std::min(wanted, items()) * item_bytes; }
};

// Quantised activations are padded to whole spans.
constexpr int kSpanColumns = 256;

// Codes and steps, or floats.
inline int64_t activation_bytes(TensorType type, int64_t columns) {
  return is_float_type(type) ? 4 * columns : round_up(columns, kSpanColumns) * (32 + 4) / 32;
}

inline Slice product_tokens(TensorType type, const View& x) {
  return {x.heads * activation_bytes(type, x.width), 64 << 20};
}

constexpr int64_t kSegmentSumsBytes = 32 << 20;  // of a product that is split by segments

// A row is one token in one expert. `kept_bytes` are what the caller holds for each.
inline Slice expert_rows(const ExpertLayout& layout, int64_t kept_bytes) {
  constexpr int64_t kListBytes = 24;
  const int64_t activations =
      std::max({activation_bytes(layout.gate.type, layout.width), activation_bytes(layout.up.type, layout.width),
                activation_bytes(layout.down.type, layout.hidden)});
  return {activations + 2 * 4 * layout.hidden + kListBytes + kept_bytes, 192 << 20};
}

inline Slice mixed_tokens(const ExpertLayout& layout, int64_t used) {
  const Slice rows = expert_rows(layout, 4 * layout.width);
  return {used * rows.item_bytes, rows.budget};
}

constexpr int kHalfQueryUnit = 32;  // columns

inline int64_t half_query_bytes(const View& queries, int planes) {
  return queries.heads * (2 * planes * round_up(queries.width, kHalfQueryUnit) + 4);
}

constexpr int kListTile = 256;  // rows of attention's list

inline Slice attention_tokens(const View& queries) { return {half_query_bytes(queries, 1), 32 << 20}; }
inline Slice attention_tiles(const View& out) { return {out.heads * 4 * (out.width + 2), 160 << 20}; }

inline Slice ranked_tokens(const View& queries, int64_t rows) {
  return {4 * rows + half_query_bytes(queries, 2), 160 << 20};
}

}  // namespace lockstep::gpu
