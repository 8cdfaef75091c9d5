#pragma once

#include "backend/device.h"
#include "backend/packed_layout.h"

namespace lockstep {

// A weighted sum of experts' results, some made by the accelerator and some by the CPU.
struct ExpertRows {
  static constexpr int32_t kAbsent = -1;

  View device_rows;  // [rows, 1, width]
  View host_rows;    // likewise, in pinned memory; they are numbered after the device's
  IndexView places;  // [tokens, 1, used], in pinned memory: each slot's row, or kAbsent
  View weights;      // [tokens, 1, used]
  bool continued;    // the sums start from `out`, not from zero
};

// A device behind a bus. Beside the queue of its operations it has one for copies, and the two run at the same time.
// Host memory that queued work reads must stay as it is until that work is done. synchronise() waits for both queues;
// download() only for the operations. Nothing else here waits unless it says so.
class Accelerator : public Device {
 public:
  enum class Queue { Operations, Copies };

  // The end of all that one queue held at some moment; serial 0 is before anything. A mark is never given back, so a
  // device may take an old one for a later one of the same queue.
  struct Mark {
    Queue queue = Queue::Operations;
    uint64_t serial = 0;
  };

  virtual Mark mark(Queue queue) = 0;
  virtual bool reached(Mark mark) = 0;
  virtual void wait(Mark mark) = 0;               // the host waits
  virtual void hold(Queue queue, Mark mark) = 0;  // what enters `queue` from now on waits

  // Host memory that operations can read in place, and that download() fills at the bus's full rate.
  virtual Buffer allocate_pinned(int64_t bytes) = 0;
  // Locks page-aligned host memory while the result lives. Null if the system refuses; copies from it then block.
  virtual Buffer pin(std::span<std::byte> host) = 0;
  virtual void start_upload(const void* host, void* to, int64_t bytes) = 0;  // on Queue::Copies

  // The same bits as the CPU's, for quantised experts. The jobs' rows are consecutive, from the first job's first_row.
  // Up to 64 calls in a row must return without waiting for the queue.
  virtual void run_experts(const ExpertLayout& layout, std::span<const ExpertJob> jobs, View x, View out) = 0;
  // For each token's slots in order, absent ones left out: out = fma(weights[slot], row places[slot], out).
  virtual void combine(const ExpertRows& rows, View out) = 0;
};

}  // namespace lockstep
