// Step 1 of backend/arithmetic.h.

#include "backend/cuda/launch.cuh"
#include "backend/cuda/products.h"
#include "backend/cuda/row_block.h"

namespace lockstep::gpu {
namespace {

constexpr int kLaneColumns = kSpanColumns / kWarp;
constexpr int kSpansPerBlock = 4;

__device__ int64_t source_token(const InputRows& rows, int token) {
  return rows.sources != nullptr ? rows.sources[token] : token / rows.repeats;
}

// A warp for each span of each row.
__global__ void quantise_spans(InputRows rows, BlockFormat format, Activations out) {
  await_earlier_kernels();
  const int block_columns = format.columns, group_columns = format.group_columns;
  const int first = (blockIdx.y * kSpansPerBlock + warp_index()) * kSpanColumns + lane_index() * kLaneColumns;
  if (first >= out.padded_columns) return;
  const uint32_t heads = rows.x.heads;
  const int64_t token = source_token(rows, blockIdx.x / heads);

  float values[kLaneColumns] = {};
  if (first < rows.x.width) {
    for (int i = 0; i < kLaneColumns; ++i) values[i] = rows.x.at(token, blockIdx.x % heads)[first + i];
    if (rows.up.data != nullptr) {
      const float* up = rows.up.at(token, blockIdx.x % heads) + first;
      for (int i = 0; i < kLaneColumns; ++i) values[i] = swiglu_value(values[i], up[i], rows.limit);
    }
  }
  uint32_t largest = 0;
  for (const float value : values) largest = max(largest, magnitude_bits(value));
  const ActivationScale scale = activation_scale(warp_max(largest, block_columns / kLaneColumns));

  uint64_t codes = 0;
  int32_t sum = 0;
  for (int i = 0; i < kLaneColumns; ++i) {
    const auto code = static_cast<int8_t>(quantise_activation(values[i], scale.inverse));
    codes |= uint64_t{static_cast<uint8_t>(code)} << 8 * activation_place(format.codebook != Codebook::None, i);
    sum += code;
  }
  sum = warp_sum(sum, group_columns / kLaneColumns);
  const int64_t row_start = int64_t{blockIdx.x} * out.padded_columns;
  *reinterpret_cast<uint64_t*>(out.codes + row_start + first) = codes;
  // Both lengths are powers of two.
  if ((first & (block_columns - 1)) == 0) out.steps[(row_start + first) >> (__ffs(block_columns) - 1)] = scale.step;
  if ((first & (group_columns - 1)) == 0) out.sums[(row_start + first) >> (__ffs(group_columns) - 1)] = sum;
}

}  // namespace

Activations prepare_activations(Queue& queue, TensorType type, const InputRows& rows) {
  Scratch& scratch = queue.scratch();
  BlockFormat format{};
  if (visit_block_type(type, [&]<class Type>(Type) { format = Type::kFormat; })) {
    const int64_t padded = round_up(rows.x.width, kSpanColumns);
    const int64_t count = rows.tokens * rows.x.heads;
    const Activations out{.codes = scratch.take<int8_t>(count * padded),
                          .steps = scratch.take<float>(count * padded / format.columns),
                          .sums = scratch.take<int32_t>(count * padded / format.group_columns),
                          .padded_columns = static_cast<int>(padded)};
    const int64_t spans = padded / kSpanColumns;
    launch(queue, quantise_spans,
           {dim3(count, ceil_div(spans, kSpansPerBlock)), std::min<int64_t>(spans, kSpansPerBlock) * kWarp}, rows,
           format, out);
    return out;
  }
  if (rows.sources == nullptr && rows.repeats == 1 && rows.up.data == nullptr) return {rows.x};
  const View out = scratch.view(rows.tokens, rows.x.heads, rows.x.width);
  for_each_value(queue, out.tokens, out.heads, out.width, [=] __device__(int64_t t, int64_t h, int64_t c) {
    const int64_t token = source_token(rows, t);
    const float value = rows.x.at(token, h)[c];
    out.at(t, h)[c] = rows.up.data != nullptr ? swiglu_value(value, rows.up.at(token, h)[c], rows.limit) : value;
  });
  return {out};
}

}  // namespace lockstep::gpu
