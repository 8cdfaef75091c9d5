#include <vector>

#include "backend/cpu/attention.h"
#include "backend/host/row_selection.h"

namespace lockstep {
namespace {

// Tokens that meet a prepared tile of keys together. Each holds a score for every row meanwhile.
constexpr int64_t kIndexBlockTokens = 8;

struct SelectionPlan {
  TileShape shape;
  AttentionKernel kernel = attention_kernel(Multiplier::Int16);
  AttentionKernel::Sizes sizes;
  int64_t token_bytes;   // of prepared queries
  int64_t worker_bytes;  // a tile, then a block's queries

  explicit SelectionPlan(const Indexing& indexing)
      : shape{indexing.keys.type, indexing.keys.type, indexing.queries.width, 0, false},
        sizes(kernel.sizes(shape)),
        token_bytes(indexing.queries.heads * sizes.query_bytes),
        worker_bytes(sizes.tile_bytes + std::min(indexing.queries.tokens, kIndexBlockTokens) * token_bytes) {}
};

// Neighbouring tokens, each of which ranks the rows of the one before and perhaps more.
struct IndexBlock {
  int64_t first;
  int64_t tokens;
};

class SelectionRun {
 public:
  SelectionRun(CpuDevice& device, const Indexing& indexing, IndexView selection)
      : device_(device), indexing_(indexing), selection_(selection), plan_(indexing) {}

  void run() {
    const std::vector<IndexBlock> blocks = make_blocks();
    if (blocks.empty()) return;
    ThreadPool& workers = device_.workers();
    const Scratch::Scope scope(device_.scratch());
    space_ = device_.scratch().take<std::byte>(workers.threads() * plan_.worker_bytes);
    // With many blocks each thread takes whole ones; with few, the threads share each one's tiles.
    if (std::ssize(blocks) >= 2 * workers.threads()) {
      return workers.run(std::ssize(blocks),
                         [&](int64_t index, int worker) { run_block(blocks[index], worker, false); });
    }
    for (const IndexBlock& block : blocks) run_block(block, 0, true);
  }

 private:
  bool extends_previous_rows(int64_t t) const {
    const RowRange& before = indexing_.keys.ranges[t - 1];
    const RowRange& now = indexing_.keys.ranges[t];
    return before.pages == now.pages && before.first == now.first && before.count <= now.count &&
           RankedRows(indexing_, t).is_all();
  }

  std::vector<IndexBlock> make_blocks() const {
    std::vector<IndexBlock> blocks;
    int64_t most_rows = 0;
    for (int64_t t = 0; t < selection_.tokens; ++t) {
      if (!needs_selection(indexing_, selection_, t)) continue;
      const bool joins = !blocks.empty() && blocks.back().first + blocks.back().tokens == t &&
                         blocks.back().tokens < kIndexBlockTokens && extends_previous_rows(t);
      if (!joins) blocks.push_back({t, 0});
      ++blocks.back().tokens;
      const int64_t rows = RankedRows(indexing_, t).size();
      most_rows = std::max(most_rows, rows);
      device_.work().products_of(Multiplier::Int16) +=
          static_cast<double>(rows * indexing_.queries.heads * indexing_.queries.width);
    }
    device_.work().bytes +=
        static_cast<double>(most_rows * cached_row_bytes(indexing_.keys.type, indexing_.keys.width));
    return blocks;
  }

  void run_block(const IndexBlock& block, int owner, bool share_tiles) const {
    const View& queries = indexing_.queries;
    std::byte* prepared = space_ + owner * plan_.worker_bytes + plan_.sizes.tile_bytes;
    std::vector<std::vector<float>> scores(block.tokens);
    for (int64_t t = 0; t < block.tokens; ++t) {
      scores[t].resize(RankedRows(indexing_, block.first + t).size());
      for (int64_t h = 0; h < queries.heads; ++h) {
        plan_.kernel.prepare_query(plan_.shape, queries.at(block.first + t, h), 1,
                                   prepared + t * plan_.token_bytes + h * plan_.sizes.query_bytes);
      }
    }

    const int64_t last = block.first + block.tokens - 1;
    const RankedRows rows(indexing_, last);
    const int64_t row_size = cached_row_bytes(indexing_.keys.type, indexing_.keys.width);
    const auto score_tile = [&](int64_t tile, int worker) {
      const int64_t first = tile * kAttentionTile;
      TileRows keys;
      keys.count = std::min(kAttentionTile, rows.size() - first);
      for (int64_t i = 0; i < keys.count; ++i)
        keys.keys[i] = indexing_.keys.ranges[last].row(rows[first + i], row_size);
      std::byte* memory = space_ + worker * plan_.worker_bytes;
      plan_.kernel.prepare_tile(plan_.shape, keys, memory);
      for (int64_t t = 0; t < block.tokens; ++t) {
        const int64_t visible = std::min(kAttentionTile, std::ssize(scores[t]) - first);
        if (visible <= 0) continue;
        plan_.kernel.score(plan_.shape, memory, visible, prepared + t * plan_.token_bytes,
                           std::span(indexing_.head_weights.at(block.first + t), queries.heads), &scores[t][first]);
      }
    };
    const auto write = [&](int64_t t, int) { write_selection(indexing_, selection_, block.first + t, scores[t]); };
    const auto for_each = [&](int64_t count, const auto& task) {
      if (share_tiles) return device_.workers().run(count, task);
      for (int64_t index = 0; index < count; ++index) task(index, owner);
    };
    for_each(ceil_div(rows.size(), kAttentionTile), score_tile);
    for_each(block.tokens, write);
  }

  CpuDevice& device_;
  const Indexing& indexing_;
  IndexView selection_;
  SelectionPlan plan_;
  std::byte* space_ = nullptr;
};

}  // namespace

int64_t selection_scratch_bytes(const Indexing& indexing, int threads) {
  return threads * SelectionPlan(indexing).worker_bytes;
}

void select_on_cpu(CpuDevice& device, const Indexing& indexing, IndexView selection) {
  SelectionRun(device, indexing, selection).run();
}

}  // namespace lockstep
