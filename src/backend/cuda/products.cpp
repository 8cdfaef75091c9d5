#include "backend/cuda/products.h"

#include "base/error.h"
#include "base/thread_count.h"
#include "base/thread_pool.h"

namespace lockstep::gpu {

void multiply(Queue& queue, const InputRows& rows, const Batches& batches, const Targets& targets) {
  (batches.size == 1 ? multiply_single_tokens : multiply_many_tokens)(queue, rows, batches, targets);
}

void multiply(Queue& queue, View x, std::span<const Product> products) {
  while (!products.empty()) {
    const TensorType type = products[0].matrix->type;
    int parts = 0;
    int64_t rows = 0;
    for (; parts < std::min<int64_t>(Targets::kMost, std::ssize(products)); ++parts) {
      if (products[parts].matrix->type != type) break;
      rows += x.heads * products[parts].matrix->rows;
    }

    const int64_t slice = product_tokens(type, x).items();
    for (int64_t first = 0; first < x.tokens; first += slice) {
      const int tokens = static_cast<int>(std::min(slice, x.tokens - first));
      Targets targets{type, static_cast<int>(x.width), parts, {}};
      for (int i = 0; i < parts; ++i) {
        const Matrix& matrix = *products[i].matrix;
        targets.parts[i] = {matrix.data.get(), packed_bytes(type, matrix.columns, matrix.rows),
                            products[i].out.token_range(first, tokens)};
      }
      // Many tokens share the reading of weights, but leave most of the card idle unless there are many results.
      constexpr int64_t kFewResults = 16384;
      const bool singly = (tokens <= 2 || tokens * rows <= kFewResults) &&
                          rows / x.heads <= kMostSliceItems * kTileRows && fits_single_tokens(type, x.width);
      const int size = singly ? 1 : kManyTokens;
      multiply(queue, {x.token_range(first, tokens), tokens},
               {.count = x.heads * ceil_div(tokens, size),
                .size = size,
                .tokens = tokens,
                .heads = static_cast<int>(x.heads)},
               targets);
    }
    products = products.subspan(parts);
  }
}

void upload_packed(Queue& queue, const MatrixSource& source, std::byte* to, int64_t group_bytes) {
  constexpr int64_t kTaskBytes = 256 << 10;
  const int64_t bytes = tile_bytes(source.type, source.columns);
  if (bytes > kMostStagedBytes) fail("A matrix with {} columns is too wide for the CUDA back end", source.columns);

  // Runs of tiles within one group, which threads pack into the staging memory while the card fetches earlier ones.
  struct Run {
    int64_t group, first, count, offset;
  };
  std::vector<Run> runs;
  int64_t filled = 0;
  const int64_t tiles = tile_count(source.rows);
  const int64_t run_tiles = std::max<int64_t>(1, kTaskBytes / bytes);
  static const int64_t most_threads = std::min(default_thread_count(), 16);  // which reads a file for each core
  ThreadPool workers(static_cast<int>(std::min(most_threads, 1 + source.groups * tiles * bytes / (4 * kTaskBytes))));
  const auto send = [&] {
    std::byte* staged = queue.staging(filled);
    workers.run(std::ssize(runs), [&](int64_t i, int) {
      pack_tiles(source, runs[i].group, runs[i].first, runs[i].count, staged + runs[i].offset);
    });
    release_source(source);
    const auto place = [&](const Run& run) { return to + run.group * group_bytes + run.first * bytes; };
    for (size_t start = 0, end = 1; start < runs.size(); ++end) {
      const int64_t length = (end < runs.size() ? runs[end].offset : filled) - runs[start].offset;
      if (end < runs.size() && place(runs[end]) == place(runs[start]) + length) continue;
      queue.copy(staged + runs[start].offset, place(runs[start]), length);
      start = end;
    }
    runs.clear();
    filled = 0;
  };
  for (int64_t group = 0; group < source.groups; ++group) {
    for (int64_t first = 0; first < tiles; first += run_tiles) {
      const int64_t count = std::min(run_tiles, tiles - first);
      if (filled + count * bytes > kMostStagedBytes) send();
      runs.push_back({group, first, count, filled});
      filled += count * bytes;
    }
  }
  send();
}

}  // namespace lockstep::gpu
