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
  int64_t block_queries;  // the most in a block of one group
  int64_t tile_bytes;
  int64_t worker_bytes;
  int64_t spread_queries;  // the most that are run with their tiles spread over the threads
  int64_t partial_bytes;   // of one tile's softmaxes
  int64_t round_bytes;     // of those that are made before any is folded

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
    const int64_t most_queries = std::max(block_queries, out.heads);
    tile_bytes = shape.has_own_values() ? in_place_attention_kernel().space_bytes(shape, out.heads) : sizes.tile_bytes;
    worker_bytes = tile_bytes + most_queries * (sizes.query_bytes + sizes.softmax_bytes);
    // Several groups make enough blocks of a prompt sooner. Lone tokens are better spread than cut into groups.
    const int64_t spread_tokens = std::max<int64_t>(ceil_div(4 * threads, groups), std::min(4 * threads, 16));
    spread_queries = threads == 1 ? 0 : std::min(out.tokens, spread_tokens) * out.heads;
    partial_bytes = std::min(most_queries, spread_queries) * sizes.softmax_bytes;
    // Small softmaxes allow long rounds, with fewer barriers.
    round_bytes = threads * std::clamp<int64_t>(1 << 20, 8 * partial_bytes, 128 * partial_bytes);
  }

  int64_t spread_bytes() const { return spread_queries * (sizes.query_bytes + sizes.softmax_bytes) + round_bytes; }
};

// One group's heads of some tokens whose lists each begin with the one before, so that they can share tiles. Or
// several groups of a token that has no such neighbour.
struct Block {
  int64_t first_token;
  int64_t tokens;
  int64_t first_group;
  int64_t groups;
  int64_t tiles;
};

// The addresses of consecutive rows, from row `first` of the range on.
void find_rows(const RowRange& range, int64_t row_size, int64_t first, std::span<const std::byte*> found) {
  for (int64_t i = 0; i < std::ssize(found);) {
    const int64_t page_end = std::min(std::ssize(found), i + kPageRows - (range.first + first + i) % kPageRows);
    for (const std::byte* row = range.row(first + i, row_size); i < page_end; row += row_size) found[i++] = row;
  }
}

class AttentionRun {
 public:
  AttentionRun(CpuDevice& device, const Attention& attention, View out)
      : device_(device), attention_(attention), out_(out), plan_(attention, out, device.workers().threads()) {
    space_ = device.scratch().take<std::byte>(attention_scratch_bytes(attention, out, device.workers().threads()));
  }

  void run() {
    const std::vector<Block> blocks = make_blocks();
    count_work(blocks);
    const bool few = can_spread() && std::ssize(blocks) < 4 * device_.workers().threads();
    if (few && std::ranges::any_of(blocks, [](const Block& block) { return block.tiles > 1; }))
      return run_spread(blocks);
    // Later tokens have more to do, and go first.
    device_.workers().run(std::ssize(blocks), [&](int64_t i, int worker) { run_whole(blocks.rbegin()[i], worker); });
  }

 private:
  struct Queries {
    std::byte* prepared;
    Softmaxes softmaxes;
  };

  bool can_spread() const { return out_.tokens * out_.heads <= plan_.spread_queries; }
  bool works_in_place(int64_t tokens) const { return tokens == 1 && plan_.shape.has_own_values(); }
  int64_t head_count(const Block& block) const { return block.groups * plan_.group_heads; }
  int64_t query_count(const Block& block) const { return block.tokens * head_count(block); }
  std::byte* tile_of(int worker) const { return space_ + worker * plan_.worker_bytes; }
  Queries queries_at(std::byte* memory, int64_t count) const {
    return {memory, {memory + count * plan_.sizes.query_bytes, plan_.sizes.softmax_bytes}};
  }

  bool extends_previous_list(int64_t t) const {
    const auto plain = [&](int64_t token) { return attention_.window.count(token) == 0 && !attention_.selects(token); };
    if (!plain(t - 1) || !plain(t)) return false;
    const RowRange& before = attention_.history.ranges[t - 1];
    const RowRange& now = attention_.history.ranges[t];
    return before.pages == now.pages && before.first == now.first && before.count <= now.count;
  }

  // Whole rows are read fastest, but not at the price of idle threads.
  int64_t groups_together(int64_t tiles) const {
    const int64_t tasks = out_.tokens * (can_spread() ? tiles : 1);
    return ceil_div(plan_.groups, ceil_div(device_.workers().threads(), tasks));
  }

  std::vector<Block> make_blocks() const {
    const int64_t tokens_to_fill_threads = ceil_div(out_.tokens * plan_.groups, 4 * device_.workers().threads());
    const int64_t most =
        std::min(plan_.block_queries / plan_.group_heads, std::max(tokens_to_fill_threads, 64 / plan_.group_heads));
    std::vector<Block> blocks;
    for (int64_t first = 0, end = 0; first < out_.tokens; first = end) {
      for (++end; end < out_.tokens && end - first < most && extends_previous_list(end);) ++end;
      const int64_t tiles = ceil_div(attention_.list_length(end - 1), kAttentionTile);
      const int64_t groups = works_in_place(end - first) ? groups_together(tiles) : 1;
      for (int64_t group = 0; group < plan_.groups; group += groups)
        blocks.push_back({first, end - first, group, std::min(groups, plan_.groups - group), tiles});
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

  // Calls visit(token, head, index) for the block's queries of one of its heads.
  template <class Visit>
  void for_each_query(const Block& block, int64_t head, const Visit& visit) const {
    for (int64_t t = 0; t < block.tokens; ++t) {
      visit(block.first_token + t, block.first_group * plan_.group_heads + head, t * head_count(block) + head);
    }
  }

  void begin(const Block& block, int64_t block_head, Queries queries) const {
    for_each_query(block, block_head, [&](int64_t token, int64_t head, int64_t index) {
      plan_.kernel.prepare_query(plan_.shape, attention_.queries.at(token, head), attention_.scale,
                                 queries.prepared + index * plan_.sizes.query_bytes);
      queries.softmaxes[index] = attention_.sinks != nullptr ? Softmax{attention_.sinks[head], 1} : Softmax{};
    });
  }

  void finish(const Block& block, int64_t block_head, Queries queries) const {
    for_each_query(block, block_head, [&](int64_t token, int64_t head, int64_t index) {
      plan_.kernel.finish(plan_.shape, queries.softmaxes[index], out_.at(token, head));
    });
  }

  int64_t visible_in(int64_t token, int64_t tile) const {
    return std::clamp<int64_t>(attention_.list_length(token) - tile * kAttentionTile, 0, kAttentionTile);
  }

  // The last token's list holds those of the others.
  TileRows rows_of(const Block& block, int64_t tile) const {
    const int64_t token = block.first_token + block.tokens - 1;
    TileRows rows;
    rows.count = visible_in(token, tile);
    rows.first_group = block.first_group;
    rows.groups = block.groups;
    const int64_t key_size = cached_row_bytes(plan_.shape.key_type, plan_.shape.key_width * plan_.groups);
    const int64_t start = tile * kAttentionTile;
    const int64_t window = attention_.window.count(token);
    const int64_t from_window = std::clamp<int64_t>(window - start, 0, rows.count);
    if (from_window > 0)
      find_rows(attention_.window.ranges[token], key_size, start, {rows.keys, rows.keys + from_window});
    if (from_window == rows.count) return rows;

    const auto find_history = [&](const RowRange& range, int64_t row_size, const std::byte** found) {
      const std::span rest(found + from_window, found + rows.count);
      const int64_t first = start + from_window - window;
      if (!attention_.selects(token)) return find_rows(range, row_size, first, rest);
      std::transform(attention_.selection.at(token) + first, attention_.selection.at(token) + first + rest.size(),
                     rest.begin(), [&](int32_t index) { return range.row(index, row_size); });
    };
    find_history(attention_.history.ranges[token], key_size, rows.keys);
    if (plan_.shape.has_own_values()) {
      find_history(attention_.values.ranges[token], cached_row_bytes(plan_.shape.value_type, attention_.values.width),
                   rows.values);
    }
    return rows;
  }

  void attend_tile(const Block& block, int64_t tile, Queries queries, int worker) const {
    const TileRows rows = rows_of(block, tile);
    if (works_in_place(block.tokens)) {
      return in_place_attention_kernel().attend(plan_.shape, rows, queries.prepared, plan_.group_heads,
                                                queries.softmaxes, tile_of(worker));
    }
    plan_.kernel.prepare_tile(plan_.shape, rows, tile_of(worker));
    for (int64_t first = 0, end = 0; first < block.tokens; first = end) {
      const int64_t visible = visible_in(block.first_token + first, tile);
      for (++end; end < block.tokens && visible_in(block.first_token + end, tile) == visible;) ++end;
      if (visible == 0) continue;
      const int64_t index = first * plan_.group_heads;
      plan_.kernel.attend(plan_.shape, tile_of(worker), visible, queries.prepared + index * plan_.sizes.query_bytes,
                          (end - first) * plan_.group_heads, queries.softmaxes.from(index));
    }
  }

  void run_whole(const Block& block, int worker) const {
    const Queries queries = queries_at(tile_of(worker) + plan_.tile_bytes, query_count(block));
    for (int64_t head = 0; head < head_count(block); ++head) begin(block, head, queries);
    for (int64_t tile = 0; tile < block.tiles; ++tile) attend_tile(block, tile, queries, worker);
    for (int64_t head = 0; head < head_count(block); ++head) finish(block, head, queries);
  }

  // For few tokens: threads make tiles' softmaxes from scratch, which are then folded in order, as run_whole folds
  // them.
  void run_spread(std::span<const Block> blocks) const {
    struct Part {  // a block's head, or its tile
      int64_t block;
      int64_t index;
    };
    struct Start {
      Queries queries;
      int64_t head;
      int64_t tile;
    };
    std::vector<Part> heads;
    std::vector<Part> tiles;
    std::vector<Start> starts;
    std::byte* memory = tile_of(device_.workers().threads());
    for (int64_t b = 0; b < std::ssize(blocks); ++b) {
      starts.push_back({queries_at(memory, query_count(blocks[b])), std::ssize(heads), std::ssize(tiles)});
      memory += query_count(blocks[b]) * (plan_.sizes.query_bytes + plan_.sizes.softmax_bytes);
      for (int64_t head = 0; head < head_count(blocks[b]); ++head) heads.push_back({b, head});
      for (int64_t tile = 0; tile < blocks[b].tiles; ++tile) tiles.push_back({b, tile});
    }
    device_.for_each(std::ssize(heads), plan_.shape.key_width,
                     [&](int64_t i) { begin(blocks[heads[i].block], heads[i].index, starts[heads[i].block].queries); });

    for (int64_t first = 0, end = 0; first < std::ssize(tiles); first = end) {
      end = std::min(first + plan_.round_bytes / plan_.partial_bytes, std::ssize(tiles));
      const auto partials_of = [&](int64_t i) {
        return Softmaxes{memory + (i - first) * plan_.partial_bytes, plan_.sizes.softmax_bytes};
      };
      device_.workers().run(end - first, [&](int64_t i, int worker) {
        const auto [b, tile] = tiles[first + i];
        for (int64_t query = 0; query < query_count(blocks[b]); ++query) partials_of(first + i)[query] = {};
        attend_tile(blocks[b], tile, {starts[b].queries.prepared, partials_of(first + i)}, worker);
      });

      const int64_t first_head = starts[tiles[first].block].head;
      const int64_t last_block = tiles[end - 1].block;
      const int64_t head_cost = std::min(end - first, blocks[last_block].tiles) * out_.width;
      device_.for_each(
          starts[last_block].head + head_count(blocks[last_block]) - first_head, head_cost, [&](int64_t i) {
            const Part head = heads[first_head + i];
            const Block& block = blocks[head.block];
            const Start& start = starts[head.block];
            for (int64_t tile = std::max(first, start.tile); tile < std::min(end, start.tile + block.tiles); ++tile) {
              for_each_query(block, head.index, [&](int64_t, int64_t, int64_t query) {
                const Softmax& part = partials_of(tile)[query];
                if (part.has_values) plan_.kernel.fold(plan_.shape, part, start.queries.softmaxes[query]);
              });
            }
            if (start.tile + block.tiles <= end) finish(block, head.index, start.queries);
          });
    }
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
