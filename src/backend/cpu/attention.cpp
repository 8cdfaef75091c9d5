#include "backend/cpu/attention.h"

#include <vector>

namespace lockstep {
namespace {

// Queries that meet a prepared tile together. More would spread its cost further, but push it out of a 512 KiB cache.
constexpr int64_t kBlockQueries = 256;

// The sizes of one call, which follow from its shapes alone.
struct AttentionPlan {
  TileShape shape;
  AttentionKernel kernel;
  AttentionKernel::Sizes sizes;
  int64_t groups;
  int64_t group_heads;
  int64_t block_queries;  // the most in a block
  int64_t worker_bytes;
  int64_t spread_queries;  // the most that are run with their tiles spread over the threads
  int64_t round_tiles;     // of each of those, at a time

  AttentionPlan(const Attention& attention, View out, int threads) {
    const CachedRows& keys = attention.history.width > 0 ? attention.history : attention.window;
    const bool shared = attention.values.width == 0;
    shape = {keys.type, shared ? keys.type : attention.values.type, attention.queries.width, out.width, shared};
    // Scaling rows to 16 bits pays only where many heads share them, and an F32 cache asks for full precision.
    kernel = attention_kernel(shared && keys.type != TensorType::F32 ? Multiplier::Int16 : Multiplier::Float);
    sizes = kernel.sizes(shape);
    groups = shared ? 1 : attention.values.width / out.width;
    group_heads = out.heads / groups;
    block_queries = std::min(out.tokens * group_heads, std::max(group_heads, kBlockQueries));
    worker_bytes = sizes.tile_bytes + block_queries * (sizes.query_bytes + softmax_bytes());
    spread_queries = threads == 1 ? 0 : std::min<int64_t>(out.tokens, ceil_div(4 * threads, groups)) * out.heads;
    round_tiles = 8 * threads;
  }

  int64_t softmax_bytes() const { return sizes.softmax_floats * 4; }
  int64_t partial_bytes() const { return std::min(block_queries, spread_queries) * softmax_bytes(); }
  int64_t spread_bytes() const {
    return spread_queries * (sizes.query_bytes + softmax_bytes()) + round_tiles * partial_bytes();
  }
};

// One group's heads of some tokens whose lists each begin with the one before, so that they can share tiles.
struct Block {
  int64_t first_token;
  int64_t tokens;
  int64_t group;
  int64_t tiles;
};

class AttentionRun {
 public:
  AttentionRun(CpuDevice& device, const Attention& attention, View out)
      : device_(device), attention_(attention), out_(out), plan_(attention, out, device.workers().threads()) {
    space_ = device.scratch().take<std::byte>(attention_scratch_bytes(attention, out, device.workers().threads()));
  }

  void run() {
    const std::vector<Block> blocks = make_blocks();
    count_work(blocks);
    const bool few =
        out_.tokens * out_.heads <= plan_.spread_queries && std::ssize(blocks) < 4 * device_.workers().threads();
    if (few && std::ranges::any_of(blocks, [](const Block& block) { return block.tiles > 1; }))
      return run_spread(blocks);
    // Later tokens have more to do, and go first.
    device_.workers().run(std::ssize(blocks), [&](int64_t i, int worker) { run_whole(blocks.rbegin()[i], worker); });
  }

 private:
  struct Queries {
    std::byte* prepared;
    float* softmaxes;
  };

  int64_t query_count(const Block& block) const { return block.tokens * plan_.group_heads; }
  std::byte* tile_of(int worker) const { return space_ + worker * plan_.worker_bytes; }
  Queries queries_at(std::byte* memory, int64_t count) const {
    return {memory, reinterpret_cast<float*>(memory + count * plan_.sizes.query_bytes)};
  }

  bool extends_previous_list(int64_t t) const {
    const auto plain = [&](int64_t token) { return attention_.window.count(token) == 0 && !attention_.selects(token); };
    if (!plain(t - 1) || !plain(t)) return false;
    const RowRange& before = attention_.history.ranges[t - 1];
    const RowRange& now = attention_.history.ranges[t];
    return before.pages == now.pages && before.first == now.first && before.count <= now.count;
  }

  std::vector<Block> make_blocks() const {
    const int64_t tokens_to_fill_threads = ceil_div(out_.tokens * plan_.groups, 4 * device_.workers().threads());
    const int64_t most =
        std::min(plan_.block_queries / plan_.group_heads, std::max(tokens_to_fill_threads, 64 / plan_.group_heads));
    std::vector<Block> blocks;
    for (int64_t first = 0, end = 0; first < out_.tokens; first = end) {
      for (++end; end < out_.tokens && end - first < most && extends_previous_list(end);) ++end;
      const int64_t tiles = ceil_div(attention_.list_length(end - 1), kAttentionTile);
      for (int64_t group = 0; group < plan_.groups; ++group) blocks.push_back({first, end - first, group, tiles});
    }
    return blocks;
  }

  void count_work(std::span<const Block> blocks) const {
    int64_t pairs = 0;
    for (int64_t t = 0; t < out_.tokens; ++t) pairs += attention_.list_length(t);
    const TileShape& shape = plan_.shape;
    device_.work().products_of(plan_.kernel.multiplier) +=
        static_cast<double>(pairs * out_.heads * (shape.key_width + shape.value_width));
    // Tokens of one sequence see mostly the same rows, so only the longest list is sure to be read.
    const int64_t row_size = cached_row_bytes(shape.key_type, shape.key_width * plan_.groups) +
                             (shape.shared ? 0 : cached_row_bytes(shape.value_type, attention_.values.width));
    int64_t longest = 0;
    for (const Block& block : blocks)
      longest = std::max(longest, attention_.list_length(block.first_token + block.tokens - 1));
    device_.work().bytes += static_cast<double>(longest * row_size);
  }

  // Calls visit(token, head, index) for each of the block's queries.
  template <class Visit>
  void for_each_query(const Block& block, const Visit& visit) const {
    for (int64_t t = 0; t < block.tokens; ++t) {
      for (int64_t h = 0; h < plan_.group_heads; ++h) {
        visit(block.first_token + t, block.group * plan_.group_heads + h, t * plan_.group_heads + h);
      }
    }
  }

  void clear(float* softmax, const float* sink) const {
    std::fill_n(softmax, plan_.sizes.softmax_floats, 0.0f);
    softmax[0] = sink != nullptr ? *sink : -INFINITY;
    softmax[1] = sink != nullptr ? 1 : 0;
  }

  void begin(const Block& block, Queries queries) const {
    for_each_query(block, [&](int64_t token, int64_t head, int64_t index) {
      plan_.kernel.prepare_query(plan_.shape, attention_.queries.at(token, head), attention_.scale,
                                 queries.prepared + index * plan_.sizes.query_bytes);
      clear(queries.softmaxes + index * plan_.sizes.softmax_floats,
            attention_.sinks != nullptr ? attention_.sinks + head : nullptr);
    });
  }

  void finish(const Block& block, Queries queries) const {
    for_each_query(block, [&](int64_t token, int64_t head, int64_t index) {
      const float* softmax = queries.softmaxes + index * plan_.sizes.softmax_floats;
      const float factor = 1 / softmax[1];
      float* to = out_.at(token, head);
      for (int64_t c = 0; c < out_.width; ++c) to[c] = softmax[kSoftmaxValues + c] * factor;
    });
  }

  TileRows rows_of(int64_t token, int64_t tile) const {
    const int64_t key_size = cached_row_bytes(plan_.shape.key_type, plan_.shape.key_width * plan_.groups);
    const int64_t value_size = cached_row_bytes(plan_.shape.value_type, attention_.values.width);
    const int32_t* selection = attention_.selects(token) ? attention_.selection.at(token) : nullptr;
    const int64_t window = attention_.window.count(token);
    TileRows rows;
    rows.count = visible_in(token, tile);
    for (int64_t i = 0; i < rows.count; ++i) {
      const int64_t place = tile * kAttentionTile + i;
      if (place < window) {
        rows.keys[i] = attention_.window.ranges[token].row(place, key_size);
        continue;
      }
      const int64_t index = selection != nullptr ? selection[place - window] : place - window;
      rows.keys[i] = attention_.history.ranges[token].row(index, key_size);
      if (!plan_.shape.shared) rows.values[i] = attention_.values.ranges[token].row(index, value_size);
    }
    return rows;
  }

  int64_t visible_in(int64_t token, int64_t tile) const {
    return std::clamp<int64_t>(attention_.list_length(token) - tile * kAttentionTile, 0, kAttentionTile);
  }

  void attend_tile(const Block& block, int64_t tile, Queries queries, int worker) const {
    TileShape shape = plan_.shape;
    shape.group = block.group;
    plan_.kernel.prepare_tile(shape, rows_of(block.first_token + block.tokens - 1, tile), tile_of(worker));
    for (int64_t first = 0, end = 0; first < block.tokens; first = end) {
      const int64_t visible = visible_in(block.first_token + first, tile);
      for (++end; end < block.tokens && visible_in(block.first_token + end, tile) == visible;) ++end;
      if (visible == 0) continue;
      const int64_t index = first * plan_.group_heads;
      plan_.kernel.attend(shape, tile_of(worker), visible, queries.prepared + index * plan_.sizes.query_bytes,
                          (end - first) * plan_.group_heads, queries.softmaxes + index * plan_.sizes.softmax_floats);
    }
  }

  void run_whole(const Block& block, int worker) const {
    const Queries queries = queries_at(tile_of(worker) + plan_.sizes.tile_bytes, query_count(block));
    begin(block, queries);
    for (int64_t tile = 0; tile < block.tiles; ++tile) attend_tile(block, tile, queries, worker);
    finish(block, queries);
  }

  // For decoding: threads make tiles' softmaxes from scratch, which are then folded in order, as run_whole folds them.
  void run_spread(std::span<const Block> blocks) const {
    ThreadPool& workers = device_.workers();
    std::byte* memory = tile_of(workers.threads());
    std::vector<Queries> queries;
    struct Piece {
      int64_t block;
      int64_t tile;
    };
    std::vector<Piece> pieces;
    for (int64_t b = 0; b < std::ssize(blocks); ++b) {
      queries.push_back(queries_at(memory, query_count(blocks[b])));
      memory += query_count(blocks[b]) * (plan_.sizes.query_bytes + plan_.softmax_bytes());
      for (int64_t tile = 0; tile < blocks[b].tiles; ++tile) pieces.push_back({b, tile});
    }
    const auto partial = [&](int64_t piece, int64_t query) {
      return reinterpret_cast<float*>(memory + piece * plan_.partial_bytes()) + query * plan_.sizes.softmax_floats;
    };
    const int64_t block_cost = plan_.group_heads * plan_.shape.key_width;

    device_.for_each(std::ssize(blocks), block_cost, [&](int64_t b) { begin(blocks[b], queries[b]); });
    for (int64_t first = 0; first < std::ssize(pieces); first += plan_.round_tiles) {
      const auto round = std::span(pieces).subspan(first, std::min(plan_.round_tiles, std::ssize(pieces) - first));
      workers.run(std::ssize(round), [&](int64_t i, int worker) {
        const Block& block = blocks[round[i].block];
        for (int64_t query = 0; query < query_count(block); ++query) clear(partial(i, query), nullptr);
        attend_tile(block, round[i].tile, {queries[round[i].block].prepared, partial(i, 0)}, worker);
      });
      device_.for_each(plan_.group_heads, std::ssize(round) * plan_.sizes.softmax_floats, [&](int64_t head) {
        for (int64_t i = 0; i < std::ssize(round); ++i) {
          const Block& block = blocks[round[i].block];
          for (int64_t t = 0, query = head; t < block.tokens; ++t, query += plan_.group_heads) {
            if (visible_in(block.first_token + t, round[i].tile) == 0) continue;
            plan_.kernel.fold(plan_.shape, partial(i, query),
                              queries[round[i].block].softmaxes + query * plan_.sizes.softmax_floats);
          }
        }
      });
    }
    device_.for_each(std::ssize(blocks), block_cost, [&](int64_t b) { finish(blocks[b], queries[b]); });
  }

  CpuDevice& device_;
  const Attention& attention_;
  View out_;
  AttentionPlan plan_;
  std::byte* space_;  // each worker's tile and queries, then the arrays of run_spread
};

}  // namespace

int64_t attention_scratch_bytes(const Attention& attention, View out, int threads) {
  const AttentionPlan plan(attention, out, threads);
  return threads * plan.worker_bytes + plan.spread_bytes();
}

void attend_on_cpu(CpuDevice& device, const Attention& attention, View out) {
  if (out.tokens == 0) return;
  const Scratch::Scope scope(device.scratch());
  AttentionRun(device, attention, out).run();
}

}  // namespace lockstep
