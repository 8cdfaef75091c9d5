#include "backend/cpu/products.h"

namespace lockstep {
namespace {

// Prepared inputs beyond this wait for a later round, so that they are still in the cache when they are used.
constexpr int64_t kRoundBytes = 4 << 20;

// The first of the products whose matrix has the type of product `index`. They share one prepared input.
size_t first_of_type(std::span<const Product> products, size_t index) {
  size_t first = 0;
  while (products[first].matrix->type != products[index].matrix->type) ++first;
  return first;
}

int64_t input_bytes_per_token(View x, std::span<const Product> products) {
  int64_t bytes = 0;
  for (size_t i = 0; i < products.size(); ++i) {
    if (first_of_type(products, i) == i) bytes += ProductBatch::token_bytes(products[i].matrix->type, x.width);
  }
  return bytes;
}

}  // namespace

MatrixKernel matrix_kernel(TensorType type) {
  if (is_float_type(type)) return float_matrix_kernel(type);
  if (type_info(type).block_values != kSpanColumns) return short_block_kernel(type);
  const MatrixKernel kernel = long_block_kernel(type);
  return kernel.multiply != nullptr ? kernel : grid_block_kernel(type);
}

void pack_matrices(ThreadPool& workers, std::span<const MatrixToPack> matrices) {
  constexpr int64_t kTaskBytes = 2 << 20;  // a huge page, so that threads seldom wait for each other's faults
  struct Task {
    const MatrixToPack* matrix;
    int64_t first;
    int64_t count;
  };
  std::vector<Task> tasks;
  for (const MatrixToPack& matrix : matrices) {
    const int64_t tiles = tile_count(matrix.source->rows);
    const int64_t step = ceil_div(kTaskBytes, tile_bytes(matrix.source->type, matrix.source->columns));
    for (int64_t first = 0; first < tiles; first += step)
      tasks.push_back({&matrix, first, std::min(step, tiles - first)});
  }
  workers.run(std::ssize(tasks), [&](int64_t index, int) {
    const auto& [matrix, first, count] = tasks[index];
    const MatrixSource& source = *matrix->source;
    pack_tiles(source, matrix->group, first, count, matrix->out + first * tile_bytes(source.type, source.columns));
  });
}

ProductBatch::Panel ProductBatch::add_input(TensorType type, View x, std::span<const int32_t> listed) {
  const int64_t tokens = listed.empty() ? x.tokens : std::ssize(listed);
  assert(tokens <= kPanelTokens);
  for (int64_t t = 0; t < tokens; ++t) {
    rows_.push_back({x.at(listed.empty() ? t : listed[t]), static_cast<int32_t>(panels_.size()),
                     static_cast<int16_t>(t), static_cast<int16_t>(tokens)});
  }
  panels_.push_back({matrix_kernel(type), type, x.width, free_});
  free_ += tokens * round_up(panels_.back().kernel.token_bytes(x.width), 64);
  return panels_.back();
}

ProductBatch::Panel ProductBatch::add_gated_input(TensorType type, View gate, View up, float limit) {
  const Panel panel = add_input(type, gate);
  for (InputRow& row : std::span(rows_).last(gate.tokens)) {
    row.up = up.at(row.token);
    row.limit = limit;
  }
  return panel;
}

void ProductBatch::add_product(const Panel& panel, const std::byte* tiles, View out) {
  products_.push_back({panel, tiles, out});
  device_.work().products_of(panel.kernel.multiplier) += static_cast<double>(out.tokens * out.width * panel.columns);
}

void ProductBatch::run(const Errand& errand) {
  assert(!errand || !rows_.empty());
  if (rows_.empty()) return;
  const int64_t column_cost = rows_[0].up != nullptr ? 16 : 2;
  device_.for_each(std::ssize(rows_), column_cost * panels_[0].columns, [&](int64_t index) {
    const InputRow& row = rows_[index];
    const Panel& panel = panels_[row.panel];
    if (row.up != nullptr) device_.row_kernels().swiglu(row.x, row.up, panel.columns, row.limit);
    panel.kernel.prepare(row.x, panel.columns, panel.records, row.token, row.tokens);
  });
  multiply_all(errand);
  free_ = space_;
  panels_.clear();
  rows_.clear();
  products_.clear();
}

// Tasks start large, for long sequential reads, and shrink towards the end, so that the threads finish together.
void ProductBatch::multiply_all(const Errand& errand) {
  // Up to a few tokens, reading the weights takes the time.
  const auto tile_cost = [](const PanelProduct& p) { return p.panel.columns * std::max<int64_t>(p.out.tokens, 4); };
  constexpr int64_t kLeastCost = 8192;  // some 3 microseconds

  int64_t remaining = 0;
  for (const PanelProduct& product : products_) remaining += tile_count(product.out.width) * tile_cost(product);
  struct Task {
    const PanelProduct* product;
    int64_t first_tile;
    int64_t tiles;
    const std::byte* weights;
  };
  std::vector<Task> tasks;
  for (const PanelProduct& product : products_) {
    const int64_t tiles = tile_count(product.out.width);
    const int64_t bytes = tile_bytes(product.panel.type, product.panel.columns);
    for (int64_t first = 0; first < tiles; first += tasks.back().tiles) {
      const int64_t cost = std::max(kLeastCost, remaining / (2 * device_.workers().threads()));
      const std::byte* weights = product.tiles + first * bytes;
      const int64_t on_node = ceil_div(bytes_on_same_node(weights, device_.workers().nodes()), bytes);
      int64_t wanted = ceil_div(cost, tile_cost(product));
      if (wanted > kTileGroup) wanted -= wanted % kTileGroup;
      tasks.push_back({&product, first, std::min({tiles - first, on_node, wanted}), weights});
      remaining -= tasks.back().tiles * tile_cost(product);
    }
  }
  device_.workers().run_near(
      std::ssize(tasks), [&](int64_t index) { return tasks[index].weights; },
      [&](int64_t index, int) {
        const auto& [product, first_tile, tiles, weights] = tasks[index];
        const Panel& panel = product->panel;
        const int64_t first_row = first_tile * kTileRows;
        panel.kernel.multiply(
            weights, panel.columns, panel.records,
            product->out.columns(first_row, std::min(tiles * kTileRows, product->out.width - first_row)));
      },
      errand);
}

int64_t multiply_scratch_bytes(View x, std::span<const Product> products) {
  const int64_t per_token = input_bytes_per_token(x, products);
  return std::min(x.tokens * x.heads * per_token, std::max(kRoundBytes, kPanelTokens * per_token));
}

void multiply_on_cpu(CpuDevice& device, View x, std::span<const Product> products) {
  if (x.tokens == 0) return;
  const Scratch::Scope scope(device.scratch());
  const int64_t per_token = input_bytes_per_token(x, products);
  const int64_t capacity = multiply_scratch_bytes(x, products);
  ProductBatch batch(device, device.scratch().take<std::byte>(capacity));
  std::vector<ProductBatch::Panel> panels(products.size());

  for (int64_t group = 0; group < x.heads; ++group) {
    const auto part_of = [&](View all, int64_t first, int64_t count) {
      return View{all.at(first, group), count, 1, all.width, all.token_stride, all.width};
    };
    for_each_panel(x.tokens, [&](int64_t first, int64_t count) {
      if (batch.bytes_used() + count * per_token > capacity) batch.run();
      for (size_t i = 0; i < products.size(); ++i) {
        const Matrix& matrix = *products[i].matrix;
        const size_t twin = first_of_type(products, i);
        panels[i] = twin < i ? panels[twin] : batch.add_input(matrix.type, part_of(x, first, count));
        const int64_t bytes = packed_bytes(matrix.type, matrix.columns, matrix.rows);
        batch.add_product(panels[i], matrix.data.get() + group * bytes, part_of(products[i].out, first, count));
        if (first == 0) device.work().bytes += static_cast<double>(bytes);
      }
    });
  }
  batch.run();
}

}  // namespace lockstep
