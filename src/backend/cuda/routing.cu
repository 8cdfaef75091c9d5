// route_token with a warp for each token.

#include "backend/cuda/kernels.h"
#include "backend/cuda/launch.cuh"
#include "backend/token_math.h"

namespace lockstep::gpu {
namespace {

// The `place`-th largest of the keys, counting from 1. A NaN at index 0 has the largest key there is.
__device__ uint64_t key_in_place(const uint64_t* keys, int count, int place) {
  uint64_t bound = ~uint64_t{0};
#pragma unroll 1
  for (int found = 0; found < place; ++found) {
    uint64_t best = 0;
#pragma unroll 2
    for (int i = lane_index(); i < count; i += kWarp) best = keys[i] <= bound ? max(best, keys[i]) : best;
    bound = warp_max(best) - 1;
  }
  return bound + 1;
}

__device__ void gate_logits(const float* logits, int experts, Gating gating, float* scores) {
  if (gating != Gating::Softmax) {
    for (int e = lane_index(); e < experts; e += kWarp) {
      scores[e] = gating == Gating::Sigmoid ? sigmoid(logits[e]) : sqrt_softplus(logits[e]);
    }
    return;
  }
  float largest = -INFINITY;
  for (int e = lane_index(); e < experts; e += kWarp) largest = max(largest, logits[e]);
  largest = warp_max(largest);
  float sum = 0;
  for (int e = lane_index(); e < experts; e += kWarp) sum += scores[e] = exponential(logits[e] - largest);
  sum = warp_sum(sum);
  for (int e = lane_index(); e < experts; e += kWarp) scores[e] /= sum;
}

// Gives the lowest key to the experts outside the best groups.
template <class Biased>
__device__ void close_groups(uint64_t* keys, int experts, const Routing& routing, const Biased& biased) {
  __shared__ uint64_t group_keys[kMostExpertGroups];
  const int size = experts / static_cast<int>(routing.groups);
  for (int g = lane_index(); g < routing.groups; g += kWarp) {
    uint64_t best = 0;
    uint64_t second = 0;
    for (int e = g * size; e < (g + 1) * size; ++e) {
      second = max(second, min(best, keys[e]));
      best = max(best, keys[e]);
    }
    float score = biased(ranked_index(best));
    if (routing.bias != nullptr && size > 1) score += biased(ranked_index(second));
    group_keys[g] = rank_key(score, g);
  }
  __syncwarp();
  const uint64_t last_open = key_in_place(group_keys, routing.groups, routing.groups_used);
  for (int e = lane_index(); e < experts; e += kWarp) keys[e] = group_keys[e / size] < last_open ? 0 : keys[e];
}

__device__ void choose(const float* scores, int experts, const Routing& routing, uint64_t* keys, int32_t* chosen,
                       int count) {
  const auto biased = [&](int e) { return routing.bias != nullptr ? scores[e] + routing.bias[e] : scores[e]; };
  for (int e = lane_index(); e < experts; e += kWarp) keys[e] = rank_key(biased(e), e);
  __syncwarp();
  if (routing.groups_used < routing.groups) close_groups(keys, experts, routing, biased);
  const uint64_t last_chosen = key_in_place(keys, experts, count);
  for (int first = 0; first < experts; first += kWarp) {
    const int e = first + lane_index();
    const bool wins = e < experts && keys[e] >= last_chosen;
    const uint32_t winners = __ballot_sync(kAllLanes, wins);
    if (wins) chosen[__popc(winners & ((1u << lane_index()) - 1))] = e;
    chosen += __popc(winners);
  }
}

__global__ void route_tokens(View logits, Routing routing, IndexView all_chosen, View all_weights) {
  await_earlier_kernels();
  const int experts = logits.width;
  const int count = all_chosen.width;
  auto* keys = dynamic_shared<uint64_t>();
  auto* scores = reinterpret_cast<float*>(keys + experts);
  auto* chosen = reinterpret_cast<int32_t*>(scores + experts);

  gate_logits(logits.at(blockIdx.x), experts, routing.gating, scores);
  if (routing.preselected) {
    for (int slot = lane_index(); slot < count; slot += kWarp) chosen[slot] = all_chosen.at(blockIdx.x)[slot];
  } else {
    choose(scores, experts, routing, keys, chosen, count);
  }
  __syncwarp();
  if (lane_index() == 0) weigh_experts(scores, routing, chosen, all_weights.at(blockIdx.x), count);
  __syncwarp();
  for (int slot = lane_index(); slot < count; slot += kWarp) all_chosen.at(blockIdx.x)[slot] = chosen[slot];
}

}  // namespace

void route(Queue& queue, View logits, const Routing& routing, IndexView chosen, View weights) {
  const int64_t shared_bytes = 12 * logits.width + 4 * chosen.width;
  launch(queue, route_tokens, {dim3(logits.tokens), kWarp, shared_bytes}, logits, routing, chosen, weights);
}

}  // namespace lockstep::gpu
