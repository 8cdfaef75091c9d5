#pragma once

// Products of packed matrices, for dense weights and experts alike.

#include <functional>

#include "backend/cuda/queue.h"
#include "backend/cuda/slices.h"

namespace lockstep::gpu {

// The rows that enter a product: [tokens, heads] of them.
struct InputRows {
  View x;
  int64_t tokens = 0;
  // Token t is x's sources[t] if there is such a list, and otherwise x's t / repeats.
  const int32_t* sources = nullptr;
  int repeats = 1;
};

// The same rows as one type of matrix takes many of them.
struct Activations {
  View floats{};
  // In the order of [tokens, heads], padded with zeros.
  int8_t* codes = nullptr;
  float* steps = nullptr;  // one for each block
  int padded_columns = 0;
};

// In scratch.
Activations prepare_activations(Queue& queue, TensorType type, const InputRows& rows);

// Consecutive tokens that meet one group's matrix.
struct Batch {
  int64_t group;
  int32_t first;
  int32_t count;
};

constexpr int kManyTokens = 64;  // in a batch, at most

// Where each batch is found: in a list, in a router's choice (a token for each slot), or by counting heads and tokens.
struct Batches {
  int64_t count;
  int size;  // 1 or kManyTokens
  const Batch* list = nullptr;
  IndexView chosen{};
  int tokens = 0;
  int heads = 1;
  bool settled = false;  // the kernel before the product does not write them, so it need not be waited for

  LOCKSTEP_HOST_DEVICE bool counted() const { return list == nullptr && chosen.data == nullptr; }
  LOCKSTEP_HOST_DEVICE int head(const Batch& batch) const { return counted() ? static_cast<int>(batch.group) : 0; }
};

struct Target {
  const std::byte* weights;
  int64_t group_bytes;
  View out;  // as wide as the matrix has rows
};

// How a kernel for single tokens may join several products' results, which spares the launch that would.
enum class Joint {
  None,
  Gated,   // swiglu of the two targets, into the first
  Summed,  // the weighted sum over each token's slots
};

// Matrices of one type and width that share a launch.
struct Targets {
  static constexpr int kMost = 3;

  TensorType type;
  int columns;
  int count;
  Target parts[kMost];
  Joint joint = Joint::None;
  float limit = 0;      // if gated
  View slot_weights{};  // if summed

  int joined() const {
    return joint == Joint::None ? 1 : joint == Joint::Gated ? 2 : static_cast<int>(slot_weights.width);
  }
};

// Whether batches may have one token. Either size gives the same bits.
bool fits_single_tokens(TensorType type, int64_t columns, int64_t joined = 1);
void multiply_single_tokens(Queue& queue, const InputRows& rows, const Batches& batches, const Targets& targets);
void multiply_many_tokens(Queue& queue, const InputRows& rows, const Batches& batches, const Targets& targets);

// Calls launch(targets, segments). If `wanted` and possible, that is with a row of results for each segment of each
// token, and these are then added in order.
void launch_by_segments(Queue& queue, const Batches& batches, const Targets& targets, bool wanted,
                        const std::function<void(const Targets&, int)>& launch);

void multiply(Queue& queue, const InputRows& rows, const Batches& batches, const Targets& targets);
void multiply(Queue& queue, View x, std::span<const Product> products);

// Group g goes to to + g * group_bytes.
void upload_packed(Queue& queue, const MatrixSource& source, std::byte* to, int64_t group_bytes);

}  // namespace lockstep::gpu
