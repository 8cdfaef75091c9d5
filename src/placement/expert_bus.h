#pragma once

#include <array>
#include <deque>

#include "backend/accelerator.h"
#include "base/stopwatch.h"
#include "placement/expert_rates.h"

namespace lockstep {

struct DivisionOptions {
  // Experts' results are summed after this many rows, or one for each token if that is more. R1's take 112 MiB.
  int64_t wave_rows = 4096;
  ExpertRates rates;
};

// One use is one expert in one step, however many tokens chose it.
struct ExpertStatistics {
  int64_t cached = 0;
  int64_t uploaded = 0;
  int64_t on_cpu = 0;
  int64_t prefetched = 0;  // uploads for later steps alone

  int64_t uses() const { return cached + uploaded + on_cpu; }
};

// The size of each of a bus's two batches, out of `room` for them and the cache.
int64_t choose_batch_bytes(int64_t room, int64_t expert_bytes);

// What the layers of one accelerator share when they divide their experts with the CPU.
class ExpertBus {
 public:
  // A buffer for some uploaded experts, which are run together while the other buffer is filled.
  struct Batch {
    Buffer memory;
    Accelerator::Mark vacated;
  };

  ExpertBus(Accelerator& device, int64_t batch_bytes, const DivisionOptions& options);

  Accelerator& device() const { return device_; }
  int64_t wave_rows() const { return wave_rows_; }
  int64_t batch_bytes() const { return batch_bytes_; }
  ExpertRates& rates() { return rates_; }
  const ExpertRates& rates() const { return rates_; }
  ExpertStatistics& statistics() { return statistics_; }
  const ExpertStatistics& statistics() const { return statistics_; }

  // Pinned memory. Only while nothing that is queued reads the last result.
  std::byte* pinned(int64_t bytes);

  // Times some uploads from `sample`, unless the rate is known.
  void measure(std::span<const std::byte> sample);
  // Uploads from now on wait until the batch's last experts have run.
  Batch& next_batch();
  void start_upload(const std::byte* expert, std::byte* to, int64_t bytes);
  // Ends a run of uploads, and returns the mark of its arrival.
  Accelerator::Mark end_uploads();
  // The seconds that the uploads so far should still take; 0 only if they are done.
  double backlog();

 private:
  // A run of uploads.
  struct Flight {
    Accelerator::Mark arrival;
    double seconds;
  };

  Accelerator& device_;
  int64_t wave_rows_;
  int64_t batch_bytes_;
  ExpertRates rates_;
  ExpertStatistics statistics_;
  std::array<Batch, 2> batches_;
  int turn_ = 0;
  Buffer pinned_;
  int64_t pinned_bytes_ = 0;
  std::deque<Flight> flights_;  // not yet seen to have arrived
  double unmarked_seconds_ = 0;
  Stopwatch clock_;
  double arrival_due_ = 0;
};

}  // namespace lockstep
