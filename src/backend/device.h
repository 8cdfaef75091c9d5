#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "backend/operations.h"
#include "backend/scratch.h"

namespace lockstep {

// One layer's routed experts, wherever they are kept and run.
class Experts {
 public:
  virtual ~Experts() = default;

  // out = Σ weights[slot] · expert chosen[slot] (x), from zero, by one FMA for each slot in order. A token's `chosen`
  // is ascending. Quantised experts give the same bits on every device.
  virtual void mix(View x, IndexView chosen, View weights, View out) = 0;

  // mix(), and `other_work`, which queues operations that do not touch `out`, at the moment that hides them best.
  virtual void mix_beside(View x, IndexView chosen, View weights, View out, const std::function<void()>& other_work) {
    mix(x, chosen, weights, out);
    other_work();
  }

  // Does now what mix() would do on an expert's first use.
  virtual void prepare() {}
};

// The operations that every forward pass is written in. They may run asynchronously, but in order; download() waits.
// A token's result never depends on the other tokens of a call, and a non-finite input gives a non-finite result.
// Shapes were checked when the model was loaded, and an operation on no tokens does nothing. One thread at a time.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual std::string name() const = 0;  // "CPU", "CUDA0"
  // Devices of one arithmetic give the same bits for every operation.
  virtual std::string arithmetic() const = 0;

  // Aligned to 64 bytes and not cleared. An Error if there is no room. A buffer must not outlive its device.
  virtual Buffer allocate(int64_t bytes) = 0;
  virtual void upload(const void* host, void* to, int64_t bytes) = 0;  // `host` may change once this returns
  virtual void download(const void* from, void* host, int64_t bytes) = 0;
  virtual void copy_bytes(const void* from, void* to, int64_t bytes) = 0;
  virtual void synchronise() = 0;
  virtual Scratch& scratch() = 0;

  // The types are those that can_multiply() accepts.
  virtual Matrix load_matrix(const MatrixSource& source) = 0;
  virtual std::unique_ptr<Experts> load_experts(const ExpertSources& sources) = 0;

  // Several products of one input, in the arithmetic of backend/arithmetic.h. No output overlaps `x`.
  virtual void multiply(View x, std::span<const Product> products) = 0;

  // A stride of 0 in `from` repeats it. Copying keeps every bit.
  virtual void copy(View from, View to) = 0;
  virtual void add(View from, View to) = 0;
  virtual void normalise(View x, const Norm& norm, View out) = 0;  // each head by itself; `out` may be `x`
  virtual void rotate(View x, const Rotation& rotation) = 0;       // all columns of each head
  virtual void swiglu(View gate, View up, float limit) = 0;        // into `gate`
  // Chooses chosen.width experts, lists them in ascending order and weighs them. Overwrites `logits`.
  virtual void route(View logits, const Routing& routing, IndexView chosen, View weights) = 0;

  // Writes each token's row to its range, which has one row or none.
  virtual void store(View x, const CachedRows& rows) = 0;
  virtual void attend(const Attention& attention, View out) = 0;  // out: [tokens, heads, value width]
  // Writes Attention::selection for each token that has more rows than `selection` is wide.
  virtual void select(const Indexing& indexing, IndexView selection) = 0;
  virtual void pool(const Pooling& pooling, View out) = 0;

  // `streams` is [tokens, S, width] in these four.
  virtual void stream_coefficients(View logits, const StreamMixing& mixing) = 0;  // in place
  virtual void read_streams(View streams, View coefficients, View out) = 0;  // out = Σ coefficients[i] · streams[i]
  virtual void write_streams(View y, View coefficients, View streams) = 0;
  // `memory` is [tokens, S + 1, width]: a key for each stream, then a value that each gets as far as its key matches.
  virtual void add_engram(View memory, const float* gate, float epsilon, View streams) = 0;
};

}  // namespace lockstep
