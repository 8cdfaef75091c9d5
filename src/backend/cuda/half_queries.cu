#include "backend/arithmetic.h"
#include "backend/cuda/half_queries.h"
#include "backend/cuda/launch.cuh"

namespace lockstep::gpu {
namespace {

__global__ void narrow_heads(View queries, HalfQueries out) {
  await_earlier_kernels();
  const int head = blockIdx.y * (blockDim.x / kWarp) + warp_index();
  if (head >= out.heads) return;
  const float* query = queries.at(blockIdx.x, head);
  const int width = queries.width;
  uint32_t largest = 0;
#pragma unroll 6
  for (int c = lane_index(); c < width; c += kWarp) largest = max(largest, magnitude_bits(query[c]));

  // The largest value comes to lie between 2^13 and 2^14. The bounds keep both factors normal.
  const uint32_t exponent = min(max(warp_max(largest) >> 23, 40u), 254u);
  const float scale = float_from_bits((127 + 127 + 13 - exponent) << 23);
  if (lane_index() == 0) out.factor(blockIdx.x, head) = float_from_bits((exponent - 13) << 23);
  uint16_t* halves = out.at(blockIdx.x, head);
  for (int c = lane_index(); c < out.width; c += kWarp) {
    const float value = c < width ? query[c] * scale : 0;
    const uint16_t rounded = narrow_to_half(value);
    halves[c] = rounded;
    if (out.planes == 2) halves[out.width + c] = narrow_to_half(value - widen_half(rounded));
  }
}

}  // namespace

HalfQueries narrow_queries(Queue& queue, View queries, int planes) {
  constexpr int kHeadsPerBlock = 4;
  const int64_t width = round_up(queries.width, kHalfQueryUnit);
  const int64_t rows = queries.tokens * queries.heads;
  const HalfQueries out{queue.scratch().take<uint16_t>(rows * planes * width), queue.scratch().take<float>(rows),
                        static_cast<int>(queries.heads), planes, static_cast<int>(width)};
  launch(queue, narrow_heads, {dim3(queries.tokens, ceil_div(queries.heads, kHeadsPerBlock)), kHeadsPerBlock * kWarp},
         queries, out);
  return out;
}

}  // namespace lockstep::gpu
