#pragma once

#include "backend/device.h"
#include "backend/host/row_kernels.h"
#include "base/thread_pool.h"

namespace lockstep {

// What the reference and the CPU device share: host memory, and the light operations spread over threads by rows.
class HostDevice : public Device {
 public:
  Buffer allocate(int64_t bytes) override;
  void upload(const void* host, void* to, int64_t bytes) override { copy_bytes(host, to, bytes); }
  void download(const void* from, void* host, int64_t bytes) override { copy_bytes(from, host, bytes); }
  void copy_bytes(const void* from, void* to, int64_t bytes) override;
  void synchronise() override {}
  Scratch& scratch() override { return scratch_; }

  void copy(View from, View to) override;
  void add(View from, View to) override;
  void normalise(View x, const Norm& norm, View out) override;
  void rotate(View x, const Rotation& rotation) override;
  void swiglu(View gate, View up, float limit) override;
  void route(View logits, const Routing& routing, IndexView chosen, View weights) override;
  void store(View x, const CachedRows& rows) override;
  void pool(const Pooling& pooling, View out) override;
  void stream_coefficients(View logits, const StreamMixing& mixing) override;
  void read_streams(View streams, View coefficients, View out) override;
  void write_streams(View y, View coefficients, View streams) override;
  void add_engram(View memory, const float* gate, float epsilon, View streams) override;

  ThreadPool& workers() { return workers_; }
  const RowKernels& row_kernels() const { return kernels_; }

  // Calls visit(index) for each index below `count`, where a call touches about `cost` values.
  template <class Visit>
  void for_each(int64_t count, int64_t cost, const Visit& visit) {
    constexpr int64_t kValuesPerTask = 16384;  // less is not worth another core's cache misses
    const int64_t step = ceil_div(kValuesPerTask, std::max<int64_t>(cost, 1));
    workers_.run(ceil_div(count, step), [&](int64_t task, int) {
      for (int64_t index = task * step; index < std::min(count, (task + 1) * step); ++index) visit(index);
    });
  }

 protected:
  HostDevice(int threads, const RowKernels& kernels) : workers_(threads), kernels_(kernels) {}

 private:
  template <class Visit>
  void for_each_head(const View& x, const Visit& visit) {
    for_each(x.tokens * x.heads, x.width, [&](int64_t row) { visit(row / x.heads, row % x.heads); });
  }

  ThreadPool workers_;
  RowKernels kernels_;
  Scratch scratch_{*this};
};

}  // namespace lockstep
