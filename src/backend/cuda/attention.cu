// Attention's slicing, its tiles in F32 arithmetic, and the fold.

#include "backend/arithmetic.h"
#include "backend/cuda/attention_tiles.cuh"
#include "backend/cuda/kernels.h"

namespace lockstep::gpu {
namespace {

__device__ float cached_value(TensorType type, const std::byte* row, int column) {
  if (type == TensorType::F32) return reinterpret_cast<const float*>(row)[column];
  if (type == TensorType::F16) return widen_half(reinterpret_cast<const uint16_t*>(row)[column]);
  const std::byte* block = cached_block(type, row, column);
  return widen_half(*reinterpret_cast<const uint16_t*>(block)) *
         cached_level(type, static_cast<uint8_t>(block[cached_code_byte(type, column)]), column);
}

// One head for each block, and a thread for each row of the tile.
__global__ void attend_in_floats(AttentionTiles work) {
  __shared__ RowPair rows[kListTile];
  __shared__ float logits[kListTile];
  __shared__ float weights[kListTile];
  await_earlier_kernels();
  const int head = blockIdx.x, token = blockIdx.y, tile = blockIdx.z;
  const int length = work.tile_length(token, tile);
  if (length <= 0) return;
  if (threadIdx.x < length) rows[threadIdx.x] = work.rows(token, tile, threadIdx.x);
  __syncthreads();

  const int group = head / work.group_heads;
  const int key_width = work.queries.width;
  const float* query = work.queries.at(token, head);
  for (int row = warp_index(); row < length; row += kListTile / kWarp) {
    float dot = 0;
    for (int c = lane_index(); c < key_width; c += kWarp) {
      dot = fmaf(query[c], cached_value(work.history.type, rows[row].key, group * key_width + c), dot);
    }
    dot = warp_sum(dot);
    if (lane_index() == 0) logits[row] = dot * work.scale;
  }
  __syncthreads();

  float largest = -INFINITY;
  for (int row = 0; row < length; ++row) largest = max(largest, logits[row]);
  weights[threadIdx.x] = threadIdx.x < length ? exponential(logits[threadIdx.x] - largest) : 0;
  const float total = block_sum(weights[threadIdx.x]);
  const int64_t result = work.result_index(token, head, tile);
  if (threadIdx.x == 0) work.sums[result] = {largest, total};
  for (int c = threadIdx.x; c < work.value_width; c += kListTile) {
    float sum = 0;
    for (int row = 0; row < length; ++row) {
      sum = fmaf(weights[row], cached_value(work.value_type(), rows[row].value, group * work.value_width + c), sum);
    }
    work.weighted[result * work.value_width + c] = sum;
  }
}

// A list with more tiles than scratch holds takes several rounds, between which `out` and `carried` hold the fold.
__global__ void fold_tiles(AttentionTiles work, const float* sinks, SoftmaxSums* carried, View out) {
  await_earlier_kernels();
  const int head = blockIdx.x, token = blockIdx.y;
  const int tiles_left = ceil_div(work.list_length(token), kListTile) - work.first_tile;
  const int tiles = min(tiles_left, work.tiles);
  const int64_t first = work.result_index(token, head, 0);
  SoftmaxSums start = sinks != nullptr ? SoftmaxSums{sinks[head], 1} : SoftmaxSums{-INFINITY, 0};
  if (work.first_tile > 0) start = carried[head];
  __syncthreads();

  for (int c = threadIdx.x; c < work.value_width; c += blockDim.x) {
    SoftmaxSums sums = start;
    float weighted = work.first_tile > 0 ? out.at(token, head)[c] : 0;
#pragma unroll 8
    for (int tile = 0; tile < tiles; ++tile) {
      const SoftmaxSums next = work.sums[first + tile];
      const float largest = max(sums.largest, next.largest);
      const float kept = __expf(sums.largest - largest);
      const float added = __expf(next.largest - largest);
      sums = {largest, fmaf(sums.total, kept, next.total * added)};
      weighted = fmaf(weighted, kept, work.weighted[(first + tile) * work.value_width + c] * added);
    }
    const bool finished = tiles == tiles_left;
    out.at(token, head)[c] = finished ? weighted / sums.total : weighted;
    if (!finished && c == 0) carried[head] = sums;
  }
}

// Only a single token may take several rounds.
void attend_slice(Queue& queue, const Attention& attention, int64_t tiles, int64_t tiles_per_round, View out) {
  Scratch& scratch = queue.scratch();
  const Scratch::Scope scope(scratch);
  auto [history, values, window] = upload_rows(queue, {attention.history, attention.values, attention.window});
  if (history.empty()) history.type = window.type;
  const int64_t groups = values.empty() ? 1 : attention.values.width / out.width;
  const int64_t results = out.tokens * out.heads * tiles_per_round;
  AttentionTiles work{.queries = attention.queries,
                      .scale = attention.scale,
                      .history = history,
                      .values = values,
                      .window = window,
                      .selection = attention.selection,
                      .group_heads = static_cast<int>(out.heads / groups),
                      .value_width = static_cast<int>(out.width),
                      .first_tile = 0,
                      .tiles = 0,
                      .sums = scratch.take<SoftmaxSums>(results),
                      .weighted = scratch.take<float>(results * out.width)};
  auto* carried = scratch.take<SoftmaxSums>(out.heads);
  for (; work.first_tile < tiles; work.first_tile += work.tiles) {
    work.tiles = std::min(tiles_per_round, tiles - work.first_tile);
    if (suits_tensor_cores(queue, work)) {
      attend_on_tensor_cores(queue, work);
    } else {
      launch(queue, attend_in_floats, {dim3(out.heads, out.tokens, work.tiles), kListTile}, work);
    }
    launch(queue, fold_tiles, {dim3(out.heads, out.tokens), threads_for(out.width, 512)}, work, attention.sinks,
           carried, out);
  }
}

}  // namespace

void attend(Queue& queue, const Attention& attention, View out) {
  if (out.tokens == 0) return;
  const int64_t most_tiles = attention_tiles(out).items();
  const int64_t most_tokens = attention_tokens(attention.queries).items();
  const auto tiles_of = [&](int64_t token) { return ceil_div(attention.list_length(token), kListTile); };

  for (int64_t first = 0, count; first < out.tokens; first += count) {
    int64_t tiles = tiles_of(first);
    for (count = 1; first + count < out.tokens && count < most_tokens; ++count) {
      const int64_t longest = std::max(tiles, tiles_of(first + count));
      if ((count + 1) * longest > most_tiles) break;
      tiles = longest;
    }
    Attention slice = attention;
    slice.queries = attention.queries.token_range(first, count);
    for (CachedRows* rows : {&slice.history, &slice.values, &slice.window}) *rows = rows->token_range(first, count);
    if (slice.selection.data != nullptr) slice.selection = slice.selection.token_range(first, count);
    attend_slice(queue, slice, tiles, std::min(tiles, most_tiles), out.token_range(first, count));
  }
}

}  // namespace lockstep::gpu
