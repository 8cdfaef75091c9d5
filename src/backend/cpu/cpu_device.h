#pragma once

#include <array>
#include <memory>

#include "backend/cpu/kernels/kernels.h"
#include "backend/footprint.h"
#include "backend/host/host_device.h"

namespace lockstep {

// What no implementation of some operations could avoid.
struct Work {
  double bytes = 0;                     // of weights and cached rows, each counted once in an operation
  std::array<double, 3> products = {};  // by Multiplier

  double& products_of(Multiplier multiplier) { return products[static_cast<size_t>(multiplier)]; }
};

// The vectorised kernels of the best instruction set that this processor has, on a pool of threads.
class CpuDevice : public HostDevice {
 public:
  explicit CpuDevice(int threads);

  std::string name() const override { return "CPU"; }
  std::string arithmetic() const override { return "cpu-" + target_; }

  Matrix load_matrix(const MatrixSource& source) override;
  std::unique_ptr<Experts> load_experts(const ExpertSources& sources) override;
  void multiply(View x, std::span<const Product> products) override;
  void attend(const Attention& attention, View out) override;
  void select(const Indexing& indexing, IndexView selection) override;

  // The errand is run once, beside the first products, and must not use this device.
  void run_experts(const ExpertLayout& layout, std::span<const ExpertJob> jobs, View x, View out, Errand errand = {});

  // Running totals.
  Work& work() { return work_; }
  double& seconds_packing_experts() { return seconds_packing_experts_; }

  // Sees the inputs of the experts that run here. `hidden`, the down matrices' input, has the jobs' rows in order, and
  // an expert's tokens come in ascending order. It may use the device's threads.
  using ExpertWatcher = std::function<void(std::span<const ExpertJob> jobs, View x, View hidden)>;
  ExpertWatcher& expert_watcher() { return expert_watcher_; }

 private:
  Buffer allocate_weights(int64_t bytes);

  std::string target_;
  Work work_;
  double seconds_packing_experts_ = 0;
  ExpertWatcher expert_watcher_;
  Buffer weight_arena_;
  int64_t arena_used_ = 0;
};

std::unique_ptr<Device> make_cpu_device(int threads);
std::unique_ptr<Footprint> make_cpu_footprint(int threads);

}  // namespace lockstep
