// Times the CPU's matrix kernels by type and token count, its attention and its indexer, beside the machine's limits.
// Usage: bench_kernels [THREADS [TYPE | attention]...]

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string>
#include <tuple>

#include "backend/cpu/limits.h"
#include "base/stopwatch.h"
#include "base/thread_count.h"
#include "support/random_weights.h"

namespace lockstep {
namespace {

constexpr int64_t kScratchBytes = 1 << 30;  // without room, an operation would allocate each time

// The median time of half a second's tries, and what one try has to do.
template <class Operation>
std::pair<double, Work> median_time(CpuDevice& device, const Operation& operation) {
  std::vector<double> times;
  for (const Stopwatch all; all.seconds() < 0.5;) {
    device.work() = {};
    const Stopwatch watch;
    operation();
    times.push_back(watch.seconds());
  }
  std::ranges::sort(times);
  return {times[times.size() / 2], device.work()};
}

void print_rate(const CpuLimits& limits, const std::pair<double, Work>& timed) {
  const auto& [seconds, work] = timed;
  const double products = work.products[0] + work.products[1] + work.products[2];
  fmt::print(" {:6.1f} {:3.0f}%", products / seconds / 1e9, 100 * limits.seconds_for(work) / seconds);
}

View random_view(CpuDevice& device, test::Random& random, int64_t tokens, int64_t heads, int64_t width) {
  const View view = device.scratch().view(tokens, heads, width);
  std::ranges::copy(test::random_floats(random, tokens * heads * width), view.data);
  return view;
}

// Matrices of an R1 expert's gate, enough of them to come from memory and not from a cache.
void time_products(CpuDevice& device, const CpuLimits& limits, TensorType type) {
  constexpr int64_t kColumns = 7168;
  constexpr int64_t kRows = 2048;
  test::Random random(1);
  const test::RandomMatrix weights(random, type, kColumns, kRows);
  std::vector<Matrix> matrices(ceil_div(200 << 20, weights.source().group_stride));
  for (Matrix& matrix : matrices) matrix = device.load_matrix(weights.source());

  fmt::print("{:8}", type_info(type).name);
  size_t next = 0;
  for (const int64_t tokens : {1, 2, 4, 8, 16, 128}) {
    const Scratch::Scope scope(device.scratch());
    const View x = random_view(device, random, tokens, 1, kColumns);
    const View out = device.scratch().view(tokens, 1, kRows);
    print_rate(limits, median_time(device, [&] {
                 const Product product{&matrices[next++ % matrices.size()], out};
                 device.multiply(x, {&product, 1});
               }));
  }
  fmt::print("\n");
}

std::vector<std::byte*> random_pages(CpuDevice& device, test::Random& random, TensorType type, int64_t width,
                                     int64_t rows) {
  constexpr int64_t kRandomRows = 1024;  // which then repeat
  std::vector<std::byte*> pages(rows / kPageRows);
  for (std::byte*& page : pages) page = device.scratch().take<std::byte>(kPageRows * cached_row_bytes(type, width));
  std::vector<RowRange> ranges(kRandomRows);
  const View values = random_view(device, random, kRandomRows, 1, width);
  for (int64_t first = 0; first < rows; first += kRandomRows) {
    for (int64_t row = 0; row < kRandomRows; ++row) ranges[row] = {pages.data(), first + row, 1};
    device.store(values, {type, width, ranges});
  }
  return pages;
}

// Over several layers in turn, since in a model the rows come from memory.
void time_attention(CpuDevice& device, const CpuLimits& limits, int64_t heads, int64_t groups, int64_t key_width) {
  constexpr int64_t kDepth = 4096;
  const int64_t row_width = std::max<int64_t>(groups, 1) * key_width;
  for (const TensorType type : {TensorType::F16, TensorType::Q8_0}) {
    test::Random random(1);
    device.scratch().reserve(kScratchBytes);
    const Scratch::Scope scope(device.scratch());
    const int64_t layers = ceil_div(100 << 20, kDepth * cached_row_bytes(type, row_width));
    const std::vector<std::byte*> pages = random_pages(device, random, type, row_width, layers * kDepth);

    fmt::print("{:3} heads of {:3}, {} groups, {:4}", heads, key_width, groups, type_info(type).name);
    int64_t next = 0;
    for (const int64_t tokens : {1, 8, 64}) {
      const auto next_layer = [&](std::vector<RowRange>& ranges) {
        const int64_t first = next++ % layers * kDepth;
        for (int64_t t = 0; t < tokens; ++t) ranges[t] = {pages.data(), first, kDepth - tokens + t + 1};
        return CachedRows{type, row_width, ranges};
      };
      std::vector<RowRange> keys(tokens);
      std::vector<RowRange> values(tokens);
      const View queries = random_view(device, random, tokens, heads, key_width);
      const View out = device.scratch().view(tokens, heads, groups == 0 ? 512 : key_width);
      print_rate(limits, median_time(device, [&] {
                   device.attend({queries, 0.1f, next_layer(keys), groups == 0 ? CachedRows{} : next_layer(values)},
                                 out);
                 }));
    }
    fmt::print("\n");
  }
}

// With V4.1's heads, widths and top-k.
void time_indexer(CpuDevice& device, const CpuLimits& limits, int64_t depth) {
  constexpr int64_t kHeads = 32;
  constexpr int64_t kWidth = 128;
  constexpr int64_t kKept = 512;
  test::Random random(1);
  device.scratch().reserve(kScratchBytes);
  const Scratch::Scope scope(device.scratch());
  const std::vector<std::byte*> pages = random_pages(device, random, TensorType::F16, kWidth, depth);
  fmt::print("{:6} rows", depth);
  for (const int64_t tokens : {1, 8, 64}) {
    const std::vector<RowRange> ranges(tokens, {pages.data(), 0, depth});
    const Indexing indexing{random_view(device, random, tokens, kHeads, kWidth),
                            random_view(device, random, tokens, 1, kHeads),
                            {TensorType::F16, kWidth, ranges}};
    const IndexView selection = {device.scratch().take<int32_t>(tokens * kKept), tokens, 1, kKept, kKept, kKept};
    print_rate(limits, median_time(device, [&] { device.select(indexing, selection); }));
  }
  fmt::print("\n");
}

void run_benchmarks(int threads, const std::set<std::string>& only) {
  CpuDevice device(threads);
  const CpuLimits limits = measure_limits(device);
  const auto& peaks = limits.per_second.products;
  fmt::println("{}, {} threads: reads {:.1f} GB/s; multiplies {:.0f} (int8), {:.0f} (int16), {:.0f} (float) G/s",
               device.arithmetic(), threads, limits.per_second.bytes / 1e9, peaks[0] / 1e9, peaks[1] / 1e9,
               peaks[2] / 1e9);
  fmt::println("G multiply-adds a second and share of the limit, at 1, 2, 4, 8, 16 and 128 tokens:");
  for (const TensorType type : test::matrix_types()) {
    if (only.empty() || only.contains(std::string(type_info(type).name))) time_products(device, limits, type);
  }
  if (!only.empty() && !only.contains("attention")) return;
  fmt::println("Attention over 4,096 rows, at 1, 8 and 64 tokens (0 groups is latent attention):");
  for (const auto& [heads, groups, width] : {std::tuple{128, 0, 576}, {16, 0, 576}, {32, 8, 128}, {9, 3, 64}})
    time_attention(device, limits, heads, groups, width);
  fmt::println("The indexer, at 1, 8 and 64 tokens:");
  for (const int64_t depth : {1024, 8192, 32768, 131072}) time_indexer(device, limits, depth);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  lockstep::run_benchmarks(argc > 1 ? std::stoi(argv[1]) : lockstep::default_thread_count(),
                           {argv + std::min(argc, 2), argv + argc});
}
