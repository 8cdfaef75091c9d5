#pragma once

// Matrix products on the CPU, divided among threads.

#include <vector>

#include "backend/cpu/cpu_device.h"

namespace lockstep {

MatrixKernel matrix_kernel(TensorType type);

struct MatrixToPack {
  const MatrixSource* source;
  int64_t group;
  std::byte* out;
};

void pack_matrices(ThreadPool& workers, std::span<const MatrixToPack> matrices);

// Products that do not depend on each other, run in two parallel steps: all inputs are prepared, and then all
// matrices multiplied.
class ProductBatch {
 public:
  struct Panel {
    MatrixKernel kernel;
    TensorType type;
    int64_t columns;
    std::byte* records;
  };

  // Inputs are prepared into `space`, where each row takes token_bytes().
  ProductBatch(CpuDevice& device, std::byte* space) : device_(device), space_(space), free_(space) {}

  static int64_t token_bytes(TensorType type, int64_t columns) {
    return round_up(matrix_kernel(type).token_bytes(columns), 64);
  }
  int64_t bytes_used() const { return free_ - space_; }

  // Up to kPanelTokens rows of `x`, all of them or those listed, for matrices of `type`.
  Panel add_input(TensorType type, View x, std::span<const int32_t> listed = {});
  // swiglu(gate, up), which is left in `gate`. One core then fetches a row once, for that and for preparing it.
  Panel add_gated_input(TensorType type, View gate, View up, float limit);
  void add_product(const Panel& panel, const std::byte* tiles, View out);
  // Leaves the batch empty. The errand is run while the other threads multiply.
  void run(const Errand& errand = {});

 private:
  struct InputRow {
    float* x;
    int32_t panel;
    int16_t token;
    int16_t tokens;
    const float* up = nullptr;
    float limit = 0;
  };
  struct PanelProduct {
    Panel panel;
    const std::byte* tiles;
    View out;
  };

  void multiply_all(const Errand& errand);

  CpuDevice& device_;
  std::byte* space_;
  std::byte* free_;
  std::vector<Panel> panels_;
  std::vector<InputRow> rows_;
  std::vector<PanelProduct> products_;
};

// Cuts `tokens` into nearly equal panels, and calls visit(first, count) for each.
template <class Visit>
void for_each_panel(int64_t tokens, const Visit& visit) {
  constexpr int64_t kUnit = 8;  // a multiple of the tokens that any kernel takes at once
  const int64_t size = tokens == 0 ? 1 : round_up(ceil_div(tokens, ceil_div(tokens, kPanelTokens)), kUnit);
  for (int64_t first = 0; first < tokens; first += size) visit(first, std::min(size, tokens - first));
}

int64_t multiply_scratch_bytes(View x, std::span<const Product> products);
void multiply_on_cpu(CpuDevice& device, View x, std::span<const Product> products);

}  // namespace lockstep
