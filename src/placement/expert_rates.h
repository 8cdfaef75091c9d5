#pragma once

#include <cstdint>
#include <span>

namespace lockstep {

// How long experts take on each side of a bus, learnt from the steps so far. Times are in seconds, and `bytes` is the
// size of one expert. They decide who does the work, and so never change a result.
class ExpertRates {
 public:
  ExpertRates() = default;
  // In bytes a second: over the bus, read by the CPU, and multiplied with one row by the CPU. These learn nothing.
  static ExpertRates fixed(double bus, double cpu_read, double cpu_row);

  bool knows_bus() const { return bus_ > 0; }
  double bus_rate() const { return 1 / bus_; }
  double upload_time(int64_t bytes) const { return static_cast<double>(bytes) * bus_ * lateness_; }
  double cpu_time(int64_t bytes, int64_t experts, int64_t rows) const;

  // How many of the experts, whose row counts are in descending order, to upload so that the bus, which is busy for
  // `backlog` more, and the CPU, which takes the rest, finish soonest.
  int64_t worth_uploading(int64_t bytes, std::span<const int64_t> rows, double backlog) const;

  // What to hand out now: the first `uploads` of the experts and the last `on_cpu`. Any others are divided again when
  // the CPU has finished. `sequel` is the work that follows without a pause, as a share of these experts'.
  struct Round {
    int64_t uploads;
    int64_t on_cpu;
  };
  Round divide(int64_t bytes, std::span<const int64_t> rows, double backlog, double sequel) const;

  void measured_bus(int64_t bytes, double seconds) { bus_ = seconds / static_cast<double>(bytes); }
  // With no experts, the CPU is trusted a little more, so that a slow spell cannot leave it idle for good.
  void measured_cpu(int64_t bytes, int64_t experts, int64_t rows, double seconds);
  // Whether the accelerator was still at work on its uploads when they were due.
  void observed_device(bool late);

 private:
  bool learns_ = true;
  double bus_ = 0;
  double lateness_ = 1;  // for the accelerator's own work, and for sharing the memory with the CPU
  // A first guess: a desktop.
  double cpu_read_ = 1 / 50e9;
  double cpu_row_ = 1 / 400e9;
  int64_t samples_ = 0;
};

}  // namespace lockstep
