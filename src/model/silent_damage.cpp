#include "model/silent_damage.h"

#include <algorithm>

#include "base/error.h"
#include "base/finite.h"
#include "base/mapped_file.h"
#include "format/tensor_names.h"

namespace lockstep {
namespace {

bool only_ranks(const Tensor& tensor) {
  return std::ranges::any_of(std::array{".indexer", ".ffn_gate_inp.", ".exp_probs_b."},
                             [&](const char* part) { return tensor.name.contains(part); });
}

void refuse_non_finite(const Tensor& tensor) {
  std::vector<float> values(tensor.columns());
  fetch_pages(tensor.bytes);
  for (int64_t row = 0; row < tensor.rows(); ++row) {
    tensor.decode_rows(row, values);
    if (all_finite(values)) continue;
    fail("tensor {} has a value that is not finite in row {}; the file is damaged, so download it again", tensor.name,
         row);
  }
  release_pages(tensor.bytes);
}

}  // namespace

void refuse_uncounted_blocks(const Loader& loader) {
  const int64_t blocks = loader.settings.count("block_count");
  const auto next_block_has = [&](const char* name) {
    return loader.file.find(block_prefix(blocks) + name) != nullptr;
  };
  if (next_block_has("attn_norm.weight") && !next_block_has("nextn.eh_proj.weight")) {
    fail("{} is {}, but the file holds more blocks", loader.settings.key("block_count"), blocks);
  }
}

void refuse_non_finite_ranking_weights(const Gguf& file, int layer) {
  const std::string prefix = block_prefix(layer);
  for (const Tensor& tensor : file.tensors()) {
    if (tensor.name.starts_with(prefix) && only_ranks(tensor)) refuse_non_finite(tensor);
  }
}

}  // namespace lockstep
