#include "backend/arithmetic.h"
#include "backend/cuda/cuda_device.h"
#include "backend/cuda/slices.h"

namespace lockstep {
namespace {

class CudaFootprint : public Footprint {
 public:
  int64_t allocation(int64_t bytes) const override { return round_up(bytes, 512); }
  // The driver's context, the kernels, and the end of a pool that grows by 32 MiB at a time, as measured on an H100.
  int64_t fixed_bytes() const override { return 600 << 20; }
  // The driver's libraries and heap, and the staging memory.
  int64_t fixed_host_bytes() const override { return (192 << 20) + 2 * gpu::kMostStagedBytes; }

  void multiply(Scratch& scratch, View x, std::span<const Product> products) const override {
    int64_t activations = 0;
    int64_t results = 0;
    for (const Product& product : products) {
      const TensorType type = product.matrix->type;
      if (!is_float_type(type)) activations = std::max(activations, gpu::product_tokens(type, x).bytes(x.tokens));
      results += x.tokens * x.heads * product.matrix->rows;
    }
    const int64_t segments = ceil_div(x.width, kSegmentColumns);
    take(scratch, activations + (segments > 1 ? std::min(gpu::kSegmentSumsBytes, 4 * segments * results) : 0));
  }

  void attend(Scratch& scratch, const Attention& attention, View out) const override {
    int64_t longest = 0;
    for (int64_t t = 0; t < out.tokens; ++t) longest = std::max(longest, attention.list_length(t));
    const gpu::Slice tokens = gpu::attention_tokens(attention.queries);
    const int64_t tiles = std::min(out.tokens, tokens.items()) * ceil_div(longest, gpu::kListTile);
    take(scratch, tokens.bytes(out.tokens) + gpu::attention_tiles(out).bytes(tiles) + 8 * out.heads +
                      table_bytes(attention.history) + table_bytes(attention.values) + table_bytes(attention.window));
  }

  void select(Scratch& scratch, const Indexing& indexing, IndexView selection) const override {
    const int64_t rows = most_rows(indexing.keys);
    if (rows <= selection.width) return;
    // Shorter histories can fill the budget more closely.
    const gpu::Slice tokens = gpu::ranked_tokens(indexing.queries, rows);
    const int64_t bytes = std::min(selection.tokens * tokens.item_bytes, std::max(tokens.budget, tokens.item_bytes));
    take(scratch, bytes + table_bytes(indexing.keys));
  }

  void run_experts(Scratch& scratch, const ExpertLayout& layout, int64_t rows) const override {
    take(scratch, gpu::expert_rows(layout, 0).bytes(rows));
  }

  void mix(Scratch& scratch, const ExpertLayout& layout, int64_t tokens, int64_t used) const override {
    take(scratch, gpu::mixed_tokens(layout, used).bytes(tokens));
  }

 private:
  static int64_t most_rows(const CachedRows& rows) {
    int64_t most = 0;
    for (const RowRange& range : rows.ranges) most = std::max(most, range.count);
    return most;
  }

  // Ranges and page lists, for a batch of up to 64 full sequences.
  static int64_t table_bytes(const CachedRows& rows) {
    const int64_t tokens = std::ssize(rows.ranges);
    return tokens * (sizeof(RowRange) + 16) + std::min<int64_t>(tokens, 64) * 8 * (most_rows(rows) / kPageRows);
  }

  static void take(Scratch& scratch, int64_t bytes) {
    constexpr int64_t kPadding = 8 * 256;  // no operation holds more than eight arrays
    const Scratch::Scope scope(scratch);
    scratch.take<std::byte>(bytes + kPadding);
  }
};

}  // namespace

const Footprint& cuda_footprint() {
  static const CudaFootprint footprint;
  return footprint;
}

}  // namespace lockstep
