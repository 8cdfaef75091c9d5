#include <vector>

#include "backend/cpu/attention.h"
#include "backend/host/row_selection.h"

namespace lockstep {
namespace {

struct SelectionPlan {
  TileShape shape;
  AttentionKernel kernel = attention_kernel(Multiplier::Int16);
  AttentionKernel::Sizes sizes;
  int64_t worker_bytes;  // a tile, then a token's queries

  explicit SelectionPlan(const Indexing& indexing)
      : shape{indexing.keys.type, indexing.keys.type, indexing.queries.width, 0, false},
        sizes(kernel.sizes(shape)),
        worker_bytes(sizes.tile_bytes + indexing.queries.heads * sizes.query_bytes) {}
};

}  // namespace

int64_t selection_scratch_bytes(const Indexing& indexing, int threads) {
  return threads * SelectionPlan(indexing).worker_bytes;
}

void select_on_cpu(CpuDevice& device, const Indexing& indexing, IndexView selection) {
  ThreadPool& workers = device.workers();
  const SelectionPlan plan(indexing);
  const View& queries = indexing.queries;
  const int64_t row_size = cached_row_bytes(indexing.keys.type, indexing.keys.width);

  std::vector<int64_t> tokens;
  int64_t most_rows = 0;
  for (int64_t t = 0; t < selection.tokens; ++t) {
    if (!needs_selection(indexing, selection, t)) continue;
    tokens.push_back(t);
    const int64_t rows = rows_ranked(indexing, t);
    most_rows = std::max(most_rows, rows);
    device.work().products_of(Multiplier::Int16) += static_cast<double>(rows * queries.heads * queries.width);
  }
  if (tokens.empty()) return;
  device.work().bytes += static_cast<double>(most_rows * row_size);

  const Scratch::Scope scope(device.scratch());
  auto* space = device.scratch().take<std::byte>(selection_scratch_bytes(indexing, workers.threads()));
  // With few tokens the threads share each one's tiles; otherwise each takes whole tokens.
  const bool share_tiles = std::ssize(tokens) < 2 * workers.threads();

  const auto select_token = [&](int64_t index, int owner) {
    const int64_t t = tokens[index];
    std::byte* prepared = space + owner * plan.worker_bytes + plan.sizes.tile_bytes;
    for (int64_t h = 0; h < queries.heads; ++h) {
      plan.kernel.prepare_query(plan.shape, queries.at(t, h), 1, prepared + h * plan.sizes.query_bytes);
    }
    select_rows(indexing, selection, t, [&](std::span<const int32_t> rows, float* scores) {
      const auto score_tile = [&](int64_t tile, int worker) {
        const int64_t first = tile * kAttentionTile;
        TileRows keys;
        keys.count = std::min(kAttentionTile, std::ssize(rows) - first);
        for (int64_t i = 0; i < keys.count; ++i) keys.keys[i] = indexing.keys.ranges[t].row(rows[first + i], row_size);
        std::byte* memory = space + worker * plan.worker_bytes;
        plan.kernel.prepare_tile(plan.shape, keys, memory);
        plan.kernel.score(plan.shape, memory, keys.count, prepared,
                          std::span(indexing.head_weights.at(t), queries.heads), scores + first);
      };
      const int64_t tiles = ceil_div(std::ssize(rows), kAttentionTile);
      if (share_tiles) return workers.run(tiles, score_tile);
      for (int64_t tile = 0; tile < tiles; ++tile) score_tile(tile, owner);
    });
  };
  if (!share_tiles) return workers.run(std::ssize(tokens), select_token);
  for (int64_t index = 0; index < std::ssize(tokens); ++index) select_token(index, 0);
}

}  // namespace lockstep
