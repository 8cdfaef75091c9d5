#include "quality/importance.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "quality/tensor_roles.h"

namespace lockstep {

std::vector<float> TensorImportance::weights() const {
  std::vector<float> means(sums.size());
  const size_t width = sums.size() / counts.size();
  for (size_t matrix = 0; matrix < counts.size(); ++matrix) {
    const std::span<float> own = std::span(means).subspan(matrix * width, width);
    float least = 0;
    for (size_t c = 0; c < width && counts[matrix] > 0; ++c) {
      own[c] = sums[matrix * width + c] / counts[matrix];
      if (own[c] > 0 && (least == 0 || own[c] < least)) least = own[c];
    }
    // The quantisers divide by a block's weights.
    std::ranges::replace(own, 0.0f, least > 0 ? least : 1.0f);
  }
  return means;
}

void Importance::add(const std::string& name, const TensorImportance& other) {
  const auto [place, is_new] = tensors.try_emplace(name, other);
  if (is_new) return;
  TensorImportance& own = place->second;
  if (own.sums.size() != other.sums.size()) {
    fail("the importance of {:.100?} has {} values in one place and {} in another: they are for different models", name,
         own.sums.size(), other.sums.size());
  }
  // The older form has one count for all experts.
  if (own.counts.size() == 1) own.counts.resize(other.counts.size(), own.counts[0]);
  if (other.counts.size() != 1 && other.counts.size() != own.counts.size()) {
    fail("the importance of {:.100?} is for {} experts in one place and {} in another", name, own.counts.size(),
         other.counts.size());
  }
  for (size_t i = 0; i < own.sums.size(); ++i) own.sums[i] += other.sums[i];
  for (size_t i = 0; i < own.counts.size(); ++i) own.counts[i] += other.counts[i % other.counts.size()];
}

void Importance::add(const Importance& other) {
  for (const auto& [name, tensor] : other.tensors) add(name, tensor);
  datasets.append_range(other.datasets);
  chunks += other.chunks;
  if (chunk_length == 0) chunk_length = other.chunk_length;
}

std::string Importance::coverage_report() const {
  std::map<int64_t, std::vector<size_t>> unreached;
  size_t experts = 0;
  size_t missing = 0;
  float fewest = 0;
  for (const auto& [name, tensor] : tensors) {
    // The older form has one count for all experts, and so cannot tell.
    if (!name.ends_with(".ffn_down_exps.weight") || tensor.counts.size() == 1) continue;
    experts += tensor.counts.size();
    for (size_t expert = 0; expert < tensor.counts.size(); ++expert) {
      const float count = tensor.counts[expert];
      if (count > 0 && (fewest == 0 || count < fewest)) fewest = count;
      if (count > 0) continue;
      unreached[layer_of(name)].push_back(expert);
      ++missing;
    }
  }
  if (experts == 0) return "";
  if (missing == 0)
    return fmt::format("All {} experts were reached, each by {:.0f} tokens or more.\n", experts, fewest);
  std::string report = fmt::format(
      "No token reached {} of the {} experts. They will be quantised with equal weights; a longer or more varied text "
      "would reach more.\n",
      missing, experts);
  for (const auto& [layer, list] : unreached) report += fmt::format("  layer {}: {}\n", layer, fmt::join(list, " "));
  return report;
}

}  // namespace lockstep
