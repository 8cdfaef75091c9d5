// The light operations on a token's values.

#include "backend/cuda/kernels.h"
#include "backend/cuda/launch.cuh"
#include "backend/token_math.h"

namespace lockstep::gpu {
namespace {

// From the width alone, since it fixes the order of the sums.
int64_t threads_for_row(int64_t width) { return threads_for(ceil_div(width, 4), 1024); }

__global__ void normalise_rows(View rows, Norm norm, View outs) {
  await_earlier_kernels();
  const uint32_t heads = rows.heads;
  const float* x = rows.at(blockIdx.x / heads, blockIdx.x % heads);
  float* out = outs.at(blockIdx.x / heads, blockIdx.x % heads);
  const int width = rows.width;

  float mean = 0;
  if (norm.bias != nullptr) {
    for (int i = threadIdx.x; i < width; i += blockDim.x) mean += x[i];
    mean = block_sum(mean) / width;
  }
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) squares = fmaf(x[i] - mean, x[i] - mean, squares);
  squares = block_sum(squares);
  // The second term is 0, or NaN where the squares overflow and the row would otherwise vanish unnoticed.
  const float factor = 1 / sqrtf(squares / width + norm.epsilon) + squares * 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    float value = (x[i] - mean) * factor;
    if (norm.weight != nullptr) value *= norm.weight[i];
    out[i] = norm.bias != nullptr ? value + norm.bias[i] : value;
  }
}

// token_stream_coefficients with a thread for each entry of the matrix: alone, one thread would divide 640 times in a
// row.
__global__ void mix_coefficients(View logits, StreamMixing mixing) {
  __shared__ float matrix[kMostStreams * kMostStreams];
  await_earlier_kernels();
  float* m = logits.at(blockIdx.x);
  const int s = mixing.streams;
  const int i = threadIdx.x;
  const auto logit = [&](int part, int index) { return fmaf(mixing.gains[part], m[index], mixing.bias[index]); };
  if (i < s) m[i] = sigmoid(logit(0, i)) + mixing.epsilon;
  if (logits.width == s) return;
  if (i < s) m[s + i] = 2 * sigmoid(logit(1, s + i));

  matrix[i] = logit(2, 2 * s + i);
  __syncthreads();
  if (i < s) softmax_in_place(matrix + i * s, s);
  __syncthreads();
  float entry = matrix[i] + mixing.epsilon;
  const auto divide_by_line = [&](int first, int stride) {
    matrix[i] = entry;
    __syncthreads();
    float sum = mixing.epsilon;
    for (int item = 0; item < s; ++item) sum += matrix[first + item * stride];
    __syncthreads();
    entry /= sum;
  };
  divide_by_line(i % s, s);
  for (int round = 1; round < mixing.sinkhorn_iterations; ++round) {
    divide_by_line(i / s * s, 1);
    divide_by_line(i % s, s);
  }
  m[2 * s + i] = entry;
}

__global__ void add_engram_to_stream(View memory, const float* gates, float epsilon, View streams) {
  await_earlier_kernels();
  const int width = streams.width;
  float* x = streams.at(blockIdx.x, blockIdx.y);
  const float* key = memory.at(blockIdx.x, blockIdx.y);
  const float* value = memory.at(blockIdx.x, streams.heads);
  const float* gate = gates + blockIdx.y * streams.width;
  float dot = 0;
  float stream_squares = 0;
  float key_squares = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    dot = fmaf(x[i] * key[i], gate[i], dot);
    stream_squares = fmaf(x[i], x[i], stream_squares);
    key_squares = fmaf(key[i], key[i], key_squares);
  }
  const float share = engram_share(block_sum(dot), block_sum(stream_squares), block_sum(key_squares), width, epsilon);
  for (int i = threadIdx.x; i < width; i += blockDim.x) x[i] = fmaf(value[i], share, x[i]);
}

}  // namespace

int kernel_architecture() {
  cudaFuncAttributes attributes{};
  if (cudaFuncGetAttributes(&attributes, normalise_rows) == cudaSuccess) return attributes.ptxVersion;
  cudaGetLastError();
  return 0;
}

void fetch_words(Queue& queue, const void* from, void* to, int64_t count) {
  for_each_value(queue, 1, 1, count, [=] __device__(int64_t, int64_t, int64_t i) {
    static_cast<uint32_t*>(to)[i] = static_cast<const volatile uint32_t*>(from)[i];
  });
}

void copy(Queue& queue, View from, View to) {
  for_each_value(queue, to.tokens, to.heads, to.width,
                 [=] __device__(int64_t t, int64_t h, int64_t c) { to.at(t, h)[c] = from.at(t, h)[c]; });
}

void add(Queue& queue, View from, View to) {
  for_each_value(queue, to.tokens, to.heads, to.width,
                 [=] __device__(int64_t t, int64_t h, int64_t c) { to.at(t, h)[c] += from.at(t, h)[c]; });
}

void normalise(Queue& queue, View x, const Norm& norm, View out) {
  launch(queue, normalise_rows, {dim3(x.tokens * x.heads), threads_for_row(x.width)}, x, norm, out);
}

void rotate(Queue& queue, View x, const Rotation& rotation) {
  const int64_t pairs = x.width / 2;
  const bool adjacent = rotation.pairing == Pairing::Adjacent;
  for_each_value(queue, x.tokens, x.heads, pairs, [=] __device__(int64_t t, int64_t h, int64_t pair) {
    float* first = x.at(t, h) + (adjacent ? 2 * pair : pair);
    float* second = first + (adjacent ? 1 : pairs);
    const float cosine = rotation.angles.at(t)[pair];
    const float sine = (rotation.inverse ? -1.0f : 1.0f) * rotation.angles.at(t)[pairs + pair];
    const float a = *first;
    const float b = *second;
    *first = fmaf(a, cosine, -(b * sine));
    *second = fmaf(a, sine, b * cosine);
  });
}

void swiglu(Queue& queue, View gate, View up, float limit) {
  for_each_value(queue, gate.tokens, gate.heads, gate.width, [=] __device__(int64_t t, int64_t h, int64_t c) {
    gate.at(t, h)[c] = swiglu_value(gate.at(t, h)[c], up.at(t, h)[c], limit);
  });
}

void stream_coefficients(Queue& queue, View logits, const StreamMixing& mixing) {
  launch(queue, mix_coefficients, {dim3(logits.tokens), mixing.streams * mixing.streams}, logits, mixing);
}

void read_streams(Queue& queue, View streams, View coefficients, View out) {
  for_each_value(queue, streams.tokens, 1, streams.width, [=] __device__(int64_t t, int64_t, int64_t c) {
    float sum = 0;
    for (int s = 0; s < streams.heads; ++s) sum = fmaf(streams.at(t, s)[c], coefficients.at(t)[s], sum);
    out.at(t)[c] = sum;
  });
}

void write_streams(Queue& queue, View y, View coefficients, View streams) {
  for_each_value(queue, streams.tokens, 1, streams.width, [=] __device__(int64_t t, int64_t, int64_t c) {
    const int s = streams.heads;
    const float* m = coefficients.at(t);
    const float added = y.at(t)[c];
    float before[kMostStreams];
#pragma unroll
    for (int from = 0; from < kMostStreams; ++from) before[from] = from < s ? streams.at(t, from)[c] : 0;
#pragma unroll 1
    for (int to = 0; to < s; ++to) {
      float mixed = m[s + to] * added;
#pragma unroll
      for (int from = 0; from < kMostStreams; ++from) {
        if (from < s) mixed = fmaf(before[from], m[(2 + from) * s + to], mixed);
      }
      streams.at(t, to)[c] = mixed;
    }
  });
}

void add_engram(Queue& queue, View memory, const float* gate, float epsilon, View streams) {
  launch(queue, add_engram_to_stream, {dim3(streams.tokens, streams.heads), threads_for_row(streams.width)}, memory,
         gate, epsilon, streams);
}

}  // namespace lockstep::gpu
