#pragma once

#include <vector>

#include "backend/cuda/runtime.h"

namespace lockstep::gpu {

// Numbered moments of one stream, in a ring of events.
class Timeline {
 public:
  explicit Timeline(cudaStream_t stream) : stream_(stream), events_(kEvents) {
    for (EventHandle& event : events_) event = make_event();
  }

  cudaStream_t stream() const { return stream_; }

  uint64_t mark() {
    check(cudaEventRecord(event(++last_), stream_), "marking a stream");
    return last_;
  }

  bool reached(uint64_t serial) {
    if (serial <= reached_) return true;
    const cudaError_t status = cudaEventQuery(event(serial));
    if (status == cudaErrorNotReady) return false;
    check(status, "computing");
    reached_ = serial;
    return true;
  }

  void wait(uint64_t serial) {
    if (serial <= reached_) return;
    check(cudaEventSynchronize(event(serial)), "computing");
    reached_ = serial;
  }

  void hold(cudaStream_t other, uint64_t serial) {
    if (serial > reached_) check(cudaStreamWaitEvent(other, event(serial)), "ordering two streams");
  }

 private:
  static constexpr uint64_t kEvents = 1024;

  // A moment that has left the ring is taken for the oldest in it.
  cudaEvent_t event(uint64_t serial) const {
    return events_[(serial + kEvents > last_ ? serial : last_ + 1) % kEvents].get();
  }

  cudaStream_t stream_;
  std::vector<EventHandle> events_;
  uint64_t last_ = 0;
  uint64_t reached_ = 0;
};

}  // namespace lockstep::gpu
