#pragma once

// The small, irregular computations of one token, for the host and for a GPU thread alike.

#include "backend/arithmetic.h"
#include "backend/operations.h"

namespace lockstep {

LOCKSTEP_HOST_DEVICE inline void softmax_in_place(float* x, int64_t count) {
  float largest = x[0];
  for (int64_t i = 1; i < count; ++i) largest = x[i] > largest ? x[i] : largest;
  for (int64_t i = 0; i < count; ++i) x[i] = exponential(x[i] - largest);
  float sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += x[i];
  for (int64_t i = 0; i < count; ++i) x[i] /= sum;
}

LOCKSTEP_HOST_DEVICE inline float sqrt_softplus(float x) { return sqrtf(x > 20 ? x : log1pf(exponential(x))); }

// The largest of key_of(first), ..., key_of(end - 1) that is below `bound`.
template <class KeyOf>
LOCKSTEP_HOST_DEVICE uint64_t best_key_below(uint64_t bound, int64_t first, int64_t end, const KeyOf& key_of) {
  uint64_t best = 0;
  for (int64_t i = first; i < end; ++i) {
    const uint64_t key = key_of(i);
    best = key < bound && key > best ? key : best;
  }
  return best;
}

LOCKSTEP_HOST_DEVICE inline void choose_experts(const float* scores, int64_t experts, const Routing& routing,
                                                int32_t* chosen, int64_t count) {
  const auto biased = [&](int64_t e) { return routing.bias != nullptr ? scores[e] + routing.bias[e] : scores[e]; };
  // Indices count from 1 in these keys, so that not even a NaN's equals `unbounded`.
  const auto expert_key = [&](int64_t e) { return rank_key(biased(e), e + 1); };
  const auto index_of = [](uint64_t key) { return ranked_index(key) - 1; };
  const int64_t size = experts / routing.groups;
  const uint64_t unbounded = ~uint64_t{0};

  uint64_t open_groups = unbounded;
  if (routing.groups_used < routing.groups) {
    uint64_t group_keys[kMostExpertGroups];
    for (int64_t g = 0; g < routing.groups; ++g) {
      const uint64_t best = best_key_below(unbounded, g * size, (g + 1) * size, expert_key);
      float score = biased(index_of(best));
      if (routing.bias != nullptr && size > 1) {
        score += biased(index_of(best_key_below(best, g * size, (g + 1) * size, expert_key)));
      }
      group_keys[g] = rank_key(score, g + 1);
    }
    open_groups = 0;
    uint64_t key = unbounded;
    for (int64_t i = 0; i < routing.groups_used; ++i) {
      key = best_key_below(key, 0, routing.groups, [&](int64_t g) { return group_keys[g]; });
      open_groups |= uint64_t{1} << index_of(key);
    }
  }

  uint64_t bound = unbounded;
  for (int64_t slot = 0; slot < count; ++slot) {
    uint64_t best = 0;
    for (int64_t g = 0; g < routing.groups; ++g) {
      const uint64_t key =
          (open_groups >> g & 1) != 0 ? best_key_below(bound, g * size, (g + 1) * size, expert_key) : 0;
      best = key > best ? key : best;
    }
    bound = best;
    chosen[slot] = index_of(best);
  }
}

// Puts the chosen experts in ascending order and gives each its weight.
LOCKSTEP_HOST_DEVICE inline void weigh_experts(const float* scores, const Routing& routing, int32_t* chosen,
                                               float* weights, int64_t count) {
  for (int64_t slot = 1; slot < count; ++slot) {
    const int32_t expert = chosen[slot];
    int64_t place = slot;
    for (; place > 0 && chosen[place - 1] > expert; --place) chosen[place] = chosen[place - 1];
    chosen[place] = expert;
  }
  float sum = 0;
  for (int64_t slot = 0; slot < count; ++slot) sum += scores[chosen[slot]];
  const float divisor = routing.normalise ? sum + 1e-20f : 1.0f;
  for (int64_t slot = 0; slot < count; ++slot) weights[slot] = scores[chosen[slot]] / divisor * routing.scale;
}

LOCKSTEP_HOST_DEVICE inline void route_token(float* logits, int64_t experts, const Routing& routing, int32_t* chosen,
                                             float* weights, int64_t count) {
  if (routing.gating == Gating::Softmax) {
    softmax_in_place(logits, experts);
  } else if (routing.gating == Gating::Sigmoid) {
    for (int64_t e = 0; e < experts; ++e) logits[e] = sigmoid(logits[e]);
  } else {
    for (int64_t e = 0; e < experts; ++e) logits[e] = sqrt_softplus(logits[e]);
  }
  if (!routing.preselected) choose_experts(logits, experts, routing, chosen, count);
  weigh_experts(logits, routing, chosen, weights, count);
}

// Turns a token's `width` logits into its hyper-connection coefficients.
LOCKSTEP_HOST_DEVICE inline void token_stream_coefficients(float* m, int64_t width, const StreamMixing& mixing) {
  const int64_t s = mixing.streams;
  for (int64_t i = 0; i < s; ++i) m[i] = sigmoid(fmaf(mixing.gains[0], m[i], mixing.bias[i])) + mixing.epsilon;
  if (width == s) return;
  for (int64_t i = s; i < 2 * s; ++i) m[i] = 2 * sigmoid(fmaf(mixing.gains[1], m[i], mixing.bias[i]));
  for (int64_t i = 2 * s; i < width; ++i) m[i] = fmaf(mixing.gains[2], m[i], mixing.bias[i]);

  float* matrix = m + 2 * s;
  for (int64_t from = 0; from < s; ++from) softmax_in_place(matrix + from * s, s);
  for (int64_t i = 0; i < s * s; ++i) matrix[i] += mixing.epsilon;
  const auto divide_lines = [&](int64_t line_stride, int64_t item_stride) {
    for (int64_t line = 0; line < s; ++line) {
      float sum = mixing.epsilon;
      for (int64_t i = 0; i < s; ++i) sum += matrix[line * line_stride + i * item_stride];
      for (int64_t i = 0; i < s; ++i) matrix[line * line_stride + i * item_stride] /= sum;
    }
  };
  // Sinkhorn's iteration, starting and ending with the columns. The count is part of the model.
  divide_lines(1, s);
  for (int64_t round = 1; round < mixing.sinkhorn_iterations; ++round) {
    divide_lines(s, 1);
    divide_lines(1, s);
  }
}

// How much of the Engram value a stream gets, from Σ stream ⊙ key ⊙ gate and the two vectors' sums of squares.
LOCKSTEP_HOST_DEVICE inline float engram_share(float dot, float stream_squares, float key_squares, int64_t width,
                                               float epsilon) {
  const auto n = static_cast<float>(width);
  const float match = dot / sqrtf(stream_squares / n + epsilon) / sqrtf(key_squares / n + epsilon) / sqrtf(n);
  const float root = sqrtf(fabsf(match) < 1e-6f ? 1e-6f : fabsf(match));
  return sigmoid(match < 0 ? -root : root);
}

}  // namespace lockstep
