#include "cluster/division.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "format/tensor_names.h"
#include "planner/constraints.h"
#include "planner/host_overhead.h"

namespace lockstep {
namespace {

int64_t tokens_of(std::span<const Run> runs) {
  int64_t tokens = 0;
  for (const Run& run : runs) tokens += run.end - run.first;
  return tokens;
}

}  // namespace

WeightSizes measure_weights(const Gguf& file, const ModelOutline& model) {
  WeightSizes sizes{.layers = std::vector<int64_t>(model.layers), .outside_layers = host_table_bytes(file)};
  const bool is_tied = file.find("output.weight") == nullptr;
  if (is_tied) sizes.outside_layers += std::ssize(file.tensor("token_embd.weight").bytes);
  const int64_t used = Settings(file.metadata()).integer("expert_used_count", 0, Settings::kMostSize, 0);
  for (const Tensor& tensor : file.tensors()) {
    const std::optional<int> layer = layer_of(tensor, model.layers);
    if (!layer) continue;
    const int64_t bytes = std::ssize(tensor.bytes);
    if (*layer == model.layers) {
      sizes.outside_layers += bytes;
      continue;
    }
    const int64_t experts = is_routed_experts(tensor.name) ? model.experts[*layer].count : 0;
    sizes.layers[*layer] += bytes;
    sizes.read_by_token += experts > 0 ? bytes / experts * used : bytes;
  }
  return sizes;
}

std::vector<Stage> divide_layers(const WeightSizes& sizes, std::span<const int64_t> memories) {
  const auto layers = static_cast<int>(sizes.layers.size());
  const auto ranks = static_cast<int>(memories.size());
  if (layers < ranks) fail("the model has {} layers, too few for {} ranks; start fewer", layers, ranks);
  std::vector<int64_t> before(layers + 1);
  std::partial_sum(sizes.layers.begin(), sizes.layers.end(), before.begin() + 1);

  // best[r][end] divides the first `end` layers among the first r ranks.
  struct Division {
    double fullest = INFINITY;
    int last_first = 0;
  };
  std::vector best(ranks + 1, std::vector<Division>(layers + 1));
  best[0][0].fullest = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const int64_t room = std::max<int64_t>(1, memories[rank] - (rank == 0 ? sizes.outside_layers : 0));
    for (int end = 1; end <= layers; ++end) {
      for (int first = 0; first < end; ++first) {
        const double filled = static_cast<double>(before[end] - before[first]) / static_cast<double>(room);
        const double fullest = std::max(best[rank][first].fullest, filled);
        if (fullest < best[rank + 1][end].fullest) best[rank + 1][end] = {fullest, first};
      }
    }
  }
  std::vector<Stage> stages(ranks);
  for (int rank = ranks - 1, end = layers; rank >= 0; end = stages[rank--].first)
    stages[rank] = {best[rank + 1][end].last_first, end, layers, ranks};
  return stages;
}

double pass_cost_in_tokens(const WeightSizes& sizes, bool is_in_ram) {
  // How often a weight can be multiplied in the time that it takes to fetch it. The second is an estimate for weights
  // that may cross a bus or come from a disk.
  constexpr double kProductsInRamRead = 4;
  constexpr double kProductsInFarRead = 64;
  const int64_t all = std::reduce(sizes.layers.begin(), sizes.layers.end());
  return (is_in_ram ? kProductsInRamRead : kProductsInFarRead) * static_cast<double>(all) /
         static_cast<double>(std::max<int64_t>(1, sizes.read_by_token));
}

// Pieces of p take (tokens / p + ranks - 1) · (p + pass_cost). The next batch cannot be counted on to keep the ranks
// busy, since the disk cache waits for this one's rows.
int64_t best_piece_tokens(std::span<const Run> runs, int ranks, double pass_cost) {
  return std::max<int64_t>(1, std::llround(std::sqrt(static_cast<double>(tokens_of(runs)) * pass_cost / (ranks - 1))));
}

std::vector<Piece> cut_into_pieces(std::span<const Run> runs, int64_t piece_tokens) {
  // The matrix kernels take tokens in groups that divide this.
  constexpr int64_t kTokenGroup = 16;
  const int64_t tokens = tokens_of(runs);
  const int64_t count = std::max<int64_t>(1, (tokens + piece_tokens / 2) / piece_tokens);
  const int64_t size = round_up(ceil_div(tokens, count), kTokenGroup);

  std::vector<Piece> pieces;
  int64_t room = 0;
  for (int index = 0; index < std::ssize(runs); ++index) {
    for (int64_t first = runs[index].first, taken = 0; first < runs[index].end; first += taken, room -= taken) {
      if (room == 0) {
        pieces.push_back({index, {}});
        room = size;
      }
      taken = std::min(room, runs[index].end - first);
      pieces.back().runs.push_back(runs[index].part(first, first + taken));
    }
  }
  return pieces;
}

}  // namespace lockstep
