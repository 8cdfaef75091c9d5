#pragma once

// A token's list of rows is cut into tiles. One kernel computes each tile's softmax from scratch, and another folds
// them from the left, so nothing depends on how many tiles or tokens run together.

#include "backend/cuda/launch.cuh"
#include "backend/cuda/row_tables.h"

namespace lockstep::gpu {

struct SoftmaxSums {
  float largest;  // logit
  float total;    // of e^(logit - largest)
};

struct RowPair {
  const std::byte* key;
  const std::byte* value;
};

// Some tiles of some tokens. Blocks are (heads, token, tile).
struct AttentionTiles {
  View queries;
  float scale;
  RowTable history;
  RowTable values;
  RowTable window;
  IndexView selection;
  int group_heads;
  int value_width;
  int first_tile;
  int tiles;
  SoftmaxSums* sums;  // [tokens, heads, tiles]
  float* weighted;    // [tokens, heads, tiles, value width]

  __host__ __device__ TensorType value_type() const { return values.empty() ? history.type : values.type; }

  __device__ bool selects(int token) const {
    return selection.data != nullptr && history.count(token) > selection.width;
  }
  __device__ int64_t list_length(int token) const {
    return window.count(token) + (selects(token) ? selection.width : history.count(token));
  }
  // None or fewer if the list ends before this tile.
  __device__ int tile_length(int token, int tile) const {
    return min(int64_t{kListTile}, list_length(token) - int64_t{first_tile + tile} * kListTile);
  }
  __device__ RowPair rows(int token, int tile, int place_in_tile) const {
    const int64_t place = int64_t{first_tile + tile} * kListTile + place_in_tile;
    int64_t index = place - window.count(token);
    if (index >= 0 && selects(token)) index = selection.at(token)[index];
    const std::byte* key = index < 0 ? window.row(token, place) : history.row(token, index);
    return {key, values.empty() ? key : values.row(token, index)};
  }
  __device__ int64_t result_index(int token, int head, int tile) const {
    return (token * queries.heads + head) * tiles + tile;
  }
};

// A cached value of Q8_0 or Q4_0 is the half that starts its block, times the level in one of the bytes after that.
__device__ inline const std::byte* cached_block(TensorType type, const std::byte* row, uint32_t column) {
  return row + column / 32 * (type == TensorType::Q8_0 ? 34 : 18);
}
__device__ inline uint32_t cached_code_byte(TensorType type, uint32_t column) {
  return 2 + column % (type == TensorType::Q8_0 ? 32 : 16);
}
__device__ inline int cached_level(TensorType type, uint32_t byte, uint32_t column) {
  return type == TensorType::Q8_0 ? static_cast<int8_t>(byte) : static_cast<int>(byte >> column / 16 % 2 * 4 & 15) - 8;
}

// Decided by types and widths alone.
bool suits_tensor_cores(const Queue& queue, const AttentionTiles& work);
void attend_on_tensor_cores(Queue& queue, const AttentionTiles& work);

}  // namespace lockstep::gpu
