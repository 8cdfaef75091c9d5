#include "backend/cpu/limits.h"

#include <atomic>
#include <cstring>
#include <fstream>

#include "base/stopwatch.h"

namespace lockstep {
namespace {

// The best rate of several tries, where each of `tasks` tasks returns its amount of work.
template <class Task>
double best_rate(ThreadPool& workers, int64_t tasks, const Task& task) {
  double best = 0;
  for (const Stopwatch all; all.seconds() < 0.15;) {
    std::atomic<int64_t> amount = 0;
    const Stopwatch watch;
    workers.run(tasks, [&](int64_t index, int) { amount += task(index); });
    best = std::max(best, static_cast<double>(amount) / watch.seconds());
  }
  return best;
}

// So much that little of it is found in the last cache when it is read again.
int64_t uncached_bytes() {
  int64_t cache_kibibytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> cache_kibibytes;
  return std::max<int64_t>(512 << 20, 8 * (cache_kibibytes << 10));
}

}  // namespace

double CpuLimits::seconds_for(const Work& work) const {
  double multiplying = 0;
  for (size_t i = 0; i < work.products.size(); ++i) multiplying += work.products[i] / per_second.products[i];
  return std::max(multiplying, work.bytes / per_second.bytes);
}

CpuLimits measure_limits(CpuDevice& device) {
  constexpr int64_t kPiece = 2 << 20;
  const int64_t pieces = uncached_bytes() / kPiece;
  const ProbeKernels probes = probe_kernels();
  ThreadPool& workers = device.workers();
  const Buffer memory = device.allocate(pieces * kPiece);
  workers.run(pieces, [&](int64_t piece, int) { std::memset(memory.get() + piece * kPiece, 1, kPiece); });

  CpuLimits limits;
  for (const auto read : probes.reads) {
    const double rate = best_rate(workers, pieces, [&](int64_t piece) {
      read(memory.get() + piece * kPiece, kPiece);
      return kPiece;
    });
    limits.per_second.bytes = std::max(limits.per_second.bytes, rate);
  }
  for (const Multiplier multiplier : {Multiplier::Int8, Multiplier::Int16, Multiplier::Float}) {
    limits.per_second.products_of(multiplier) =
        best_rate(workers, 64 * workers.threads(), [&](int64_t) { return probes.multiply(multiplier); });
  }
  return limits;
}

}  // namespace lockstep
