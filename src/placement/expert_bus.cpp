#include "placement/expert_bus.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lockstep {

using Queue = Accelerator::Queue;

int64_t choose_batch_bytes(int64_t room, int64_t expert_bytes) {
  // Enough that the host queues a long prompt's experts in few calls, and soon turns to its own share.
  constexpr int64_t kBatchBytes = 128 << 20;
  constexpr int64_t kMostExperts = 16;
  return std::clamp<int64_t>(std::min(kBatchBytes, room / 16) / expert_bytes, 1, kMostExperts) * expert_bytes;
}

ExpertBus::ExpertBus(Accelerator& device, int64_t batch_bytes, const DivisionOptions& options)
    : device_(device), wave_rows_(options.wave_rows), batch_bytes_(batch_bytes), rates_(options.rates) {
  for (Batch& batch : batches_) batch.memory = device.allocate(batch_bytes);
}

std::byte* ExpertBus::pinned(int64_t bytes) {
  if (bytes > pinned_bytes_) {
    device_.synchronise();
    pinned_.reset();
    pinned_bytes_ = 0;
    pinned_ = device_.allocate_pinned(bytes);
    pinned_bytes_ = bytes;
  }
  return pinned_.get();
}

void ExpertBus::measure(std::span<const std::byte> sample) {
  if (rates_.knows_bus()) return;
  device_.synchronise();
  double best = INFINITY;
  for (int round = 0; round < 4; ++round) {
    const Stopwatch watch;
    device_.start_upload(sample.data(), batches_[0].memory.get(), std::ssize(sample));
    device_.wait(device_.mark(Queue::Copies));
    best = std::min(best, watch.seconds());
  }
  rates_.measured_bus(std::ssize(sample), std::max(best, 1e-9));
}

ExpertBus::Batch& ExpertBus::next_batch() {
  turn_ = 1 - turn_;
  device_.hold(Queue::Copies, batches_[turn_].vacated);
  return batches_[turn_];
}

void ExpertBus::start_upload(const std::byte* expert, std::byte* to, int64_t bytes) {
  device_.start_upload(expert, to, bytes);
  arrival_due_ = std::max(arrival_due_, clock_.seconds()) + rates_.upload_time(bytes);
  unmarked_seconds_ += rates_.upload_time(bytes);
}

Accelerator::Mark ExpertBus::end_uploads() {
  flights_.push_back({device_.mark(Queue::Copies), std::exchange(unmarked_seconds_, 0)});
  return flights_.back().arrival;
}

double ExpertBus::backlog() {
  while (!flights_.empty() && device_.reached(flights_.front().arrival)) flights_.pop_front();
  if (flights_.empty()) return arrival_due_ = 0;
  // The marks say which run is under way, and the clock how far it has come.
  double all = 0;
  for (const Flight& flight : flights_) all += flight.seconds;
  const double now = clock_.seconds();
  const double left = std::clamp(arrival_due_ - now, all - flights_.front().seconds, all);
  arrival_due_ = now + left;
  return std::max(1e-9, left);
}

}  // namespace lockstep
