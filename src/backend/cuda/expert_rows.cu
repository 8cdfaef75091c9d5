// Tokens to the experts' rows, and back.

#include "backend/cuda/experts.h"
#include "backend/cuda/launch.cuh"

namespace lockstep::gpu {
namespace {

// One block. Batches that no expert needs are left empty.
__global__ void sort_slots(IndexView chosen, int experts, Batch* batches, int batch_count, int32_t* tokens,
                           int32_t* places) {
  await_earlier_kernels();
  int32_t* counts = dynamic_shared<int32_t>();
  int32_t* next_rows = counts + experts;
  const int used = chosen.width;
  const int slots = chosen.tokens * used;
  for (int e = threadIdx.x; e < experts; e += blockDim.x) counts[e] = 0;
  for (int b = threadIdx.x; b < batch_count; b += blockDim.x) batches[b] = {};
  __syncthreads();
  for (int i = threadIdx.x; i < slots; i += blockDim.x) atomicAdd(&counts[chosen.at(i / used)[i % used]], 1);
  __syncthreads();

  for (int e = threadIdx.x; e < experts; e += blockDim.x) {
    int row = 0, batch = 0;
    for (int earlier = 0; earlier < e; ++earlier) {
      row += counts[earlier];
      batch += (counts[earlier] + kManyTokens - 1) / kManyTokens;
    }
    next_rows[e] = row;
    for (int done = 0; done < counts[e]; done += kManyTokens)
      batches[batch++] = {e, row + done, min(kManyTokens, counts[e] - done)};
  }
  __syncthreads();
  for (int i = threadIdx.x; i < slots; i += blockDim.x) {
    const int row = atomicAdd(&next_rows[chosen.at(i / used)[i % used]], 1);
    places[i] = row;
    tokens[row] = i / used;
  }
}

// Blocks are (token, columns). Each read of pinned memory crosses the bus, so a block reads its places once and asks
// for several rows at a time.
__global__ void add_weighted_rows(ExpertRows rows, View out) {
  constexpr int kTogether = 8;
  await_earlier_kernels();
  const int64_t token = blockIdx.x;
  const int used = rows.weights.width;
  auto* sources = dynamic_shared<const float*>();
  for (int slot = threadIdx.x; slot < used; slot += blockDim.x) {
    const int64_t place = rows.places.data != nullptr ? __ldcv(rows.places.at(token) + slot) : token * used + slot;
    const int64_t on_card = rows.device_rows.tokens;
    sources[slot] = place == ExpertRows::kAbsent ? nullptr
                    : place < on_card            ? rows.device_rows.at(place)
                                                 : rows.host_rows.at(place - on_card);
  }
  __syncthreads();

  for (int64_t c = blockIdx.y * blockDim.x + threadIdx.x; c < out.width; c += gridDim.y * blockDim.x) {
    float sum = rows.continued ? out.at(token)[c] : 0;
    for (int first = 0; first < used; first += kTogether) {
      const auto present = [&](int i) { return first + i < used && sources[first + i] != nullptr; };
      float values[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) values[i] = present(i) ? __ldcv(sources[first + i] + c) : 0;
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        if (present(i)) sum = fmaf(values[i], rows.weights.at(token)[first + i], sum);
      }
    }
    out.at(token)[c] = sum;
  }
}

}  // namespace

SortedRows sort_by_expert(Queue& queue, IndexView chosen, int64_t experts) {
  Scratch& scratch = queue.scratch();
  const int64_t rows = chosen.tokens * chosen.width;
  const int64_t batch_count = std::min(rows, rows / kManyTokens + experts);
  auto* batches = scratch.take<Batch>(batch_count);
  auto* tokens = scratch.take<int32_t>(rows);
  auto* places = scratch.take<int32_t>(rows);
  launch(queue, sort_slots, {dim3(1), 1024, 8 * experts}, chosen, experts, batches, batch_count, tokens, places);
  return {{batch_count, kManyTokens, batches}, tokens, IndexView::dense(places, chosen.tokens, 1, chosen.width)};
}

void combine(Queue& queue, const ExpertRows& rows, View out) {
  LaunchShape shape = shape_for_rows(out.tokens, out.width);
  shape.shared_bytes = rows.weights.width * sizeof(float*);
  launch(queue, add_weighted_rows, shape, rows, out);
}

}  // namespace lockstep::gpu
