#pragma once

// The CPU's vectorised kernels, as tables of functions for the best instruction set that the processor has. They run
// on the calling thread and allocate nothing; dividing work is up to their callers.

#include <array>
#include <cmath>
#include <span>

#include "backend/host/row_kernels.h"

namespace lockstep {

// The most tokens that meet a matrix in one call. Their activations lie together as a panel: for each span of
// kSpanColumns or fewer, a record for each token, so that the kernel reads a single stream.
constexpr int64_t kPanelTokens = 64;
constexpr int64_t kSpanColumns = 256;
// Some kernels take this many tiles together, and are slower with fewer.
constexpr int kTileGroup = 4;

enum class Multiplier { Int8, Int16, Float };

struct MatrixKernel {
  int64_t record_bytes = 0;  // for kSpanColumns, at most
  Multiplier multiplier = Multiplier::Int8;
  // Writes the records of one of a panel's `tokens` tokens.
  void (*prepare)(const float* x, int64_t columns, std::byte* panel, int64_t token, int64_t tokens) = nullptr;
  // out[token, row] for a whole panel and out.width rows of consecutive packed tiles.
  void (*multiply)(const std::byte* tiles, int64_t columns, const std::byte* panel, View out) = nullptr;

  int64_t token_bytes(int64_t columns) const { return ceil_div(columns, kSpanColumns) * record_bytes; }
};

// A query's list of rows is cut into tiles of this length, wherever the list starts.
constexpr int64_t kAttentionTile = 128;

// One group of heads' share of the cached rows.
struct TileShape {
  TensorType key_type;
  TensorType value_type;
  int64_t key_width;
  int64_t value_width;  // 0 for the indexer
  bool shared;          // a value is its key's first columns

  bool has_own_values() const { return !shared && value_width > 0; }
};

struct TileRows {
  int64_t count;
  int64_t first_group = 0;
  int64_t groups = 1;  // more only in place
  const std::byte* keys[kAttentionTile];
  const std::byte* values[kAttentionTile];  // unused where shared
};

// A running softmax is this, followed by the weighted values.
struct alignas(64) Softmax {
  float largest = -INFINITY;  // logit
  float sum = 0;              // of the weights
  bool has_values = false;    // until then they count as zeros, whatever the memory holds

  float* values() { return reinterpret_cast<float*>(this + 1); }
  const float* values() const { return reinterpret_cast<const float*>(this + 1); }
};

struct Softmaxes {
  std::byte* memory;
  int64_t stride;

  Softmax& operator[](int64_t index) const { return *reinterpret_cast<Softmax*>(memory + index * stride); }
  Softmaxes from(int64_t index) const { return {memory + index * stride, stride}; }
};

struct AttentionKernel {
  struct Sizes {
    int64_t query_bytes;
    int64_t tile_bytes;
    int64_t softmax_bytes;
  };

  Multiplier multiplier;
  Sizes (*sizes)(const TileShape& shape);
  void (*prepare_query)(const TileShape& shape, const float* query, float scale, std::byte* out);
  void (*prepare_tile)(const TileShape& shape, const TileRows& rows, std::byte* tile);
  // Folds the tile's first `visible` rows into the softmaxes of `count` consecutive queries.
  void (*attend)(const TileShape& shape, const std::byte* tile, int64_t visible, const std::byte* queries,
                 int64_t count, Softmaxes softmaxes);
  // Folds in a softmax that attend() made of one tile from an empty one. The bits are as if attend() had folded it.
  void (*fold)(const TileShape& shape, const Softmax& part, Softmax& softmax);
  // The weighted values over the sum of the weights.
  void (*finish)(const TileShape& shape, const Softmax& softmax, float* out);
  // scores[j] = Σ_h weights[h] · max(0, queries[h] · key j), for the tile's first `visible` keys.
  void (*score)(const TileShape& shape, const std::byte* tile, int64_t visible, const std::byte* queries,
                std::span<const float> weights, float* scores);
};

// The float kernel's prepare_tile() and attend() in one, for one token's heads of several groups.
struct InPlaceAttentionKernel {
  int64_t (*space_bytes)(const TileShape& shape, int64_t heads);
  void (*attend)(const TileShape& shape, const TileRows& rows, const std::byte* queries, int64_t group_heads,
                 Softmaxes softmaxes, std::byte* space);
};

struct ProbeKernels {
  // In one stream and in several: processors differ in which is faster.
  std::array<uint32_t (*)(const std::byte* memory, int64_t bytes), 2> reads{};
  // Keeps one kind of multiplier busy for a moment, and returns how many products it made.
  int64_t (*multiply)(Multiplier multiplier);
};

// The name of the instruction set, or null if the processor has none that there are kernels for. In that case the
// other functions must not be called.
const char* kernel_target();

RowKernels cpu_row_kernels();
MatrixKernel float_matrix_kernel(TensorType type);
// Each of these gives an empty kernel for a type of the others.
MatrixKernel short_block_kernel(TensorType type);
MatrixKernel long_block_kernel(TensorType type);
MatrixKernel grid_block_kernel(TensorType type);
// Multiplier::Int16 or Multiplier::Float.
AttentionKernel attention_kernel(Multiplier multiplier);
InPlaceAttentionKernel in_place_attention_kernel();
ProbeKernels probe_kernels();

}  // namespace lockstep
