#pragma once

#include "backend/cuda/queue.h"

namespace lockstep::gpu {

// Queries for the tensor cores. Each head is scaled by a power of two into the upper range of a half, and padded with
// zeros. A second plane, if there is one, holds what rounding took from the first.
struct HalfQueries {
  uint16_t* halves = nullptr;  // [tokens, heads, planes, width]
  float* factors = nullptr;    // [tokens, heads], to undo the scaling
  int heads = 0;
  int planes = 0;
  int width = 0;

  LOCKSTEP_HOST_DEVICE uint16_t* at(int64_t token, int head) const {
    return halves + (token * heads + head) * planes * width;
  }
  LOCKSTEP_HOST_DEVICE float& factor(int64_t token, int head) const { return factors[token * heads + head]; }
};

// In scratch.
HalfQueries narrow_queries(Queue& queue, View queries, int planes);

}  // namespace lockstep::gpu
