#include "model/unsupported.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "format/tensor_names.h"

namespace lockstep {
namespace {

// Draft blocks, and whatever else lies outside the layers, may be of use to another program.
bool belongs_to_the_pass(const std::string& name, int layers) {
  const int64_t layer = layer_of(name);
  return layer < 0 ? name.starts_with("output") || name.starts_with("rope_") : layer < layers;
}

// The other layout of the same attention weights, and V4.1's selection bias for images.
bool is_an_alternative(const std::string& name) {
  return std::ranges::any_of(
      std::array{".attn_kv_b.weight", ".attn_k_b.weight", ".attn_v_b.weight", ".exp_probs_b_vl.bias"},
      [&](const char* ending) { return name.ends_with(ending); });
}

}  // namespace

void refuse_unsupported_settings(const Settings& settings) {
  settings.require(settings.flag("attention.causal", true), "attention.causal",
                   "is false, as in a model for embeddings, which is not supported");
  settings.require(settings.real("attention.temperature_scale", 0) == 0, "attention.temperature_scale",
                   "asks for a query scale that grows with the position, which is not supported");
  settings.require(settings.real("rope.scaling.attn_factor", 1) == 1, "rope.scaling.attn_factor",
                   "asks for a scale on the rotation, which is not supported");
}

void refuse_unused_tensors(const Loader& loader, int layers) {
  for (const Tensor& tensor : loader.file.tensors()) {
    if (loader.taken.contains(&tensor) || !belongs_to_the_pass(tensor.name, layers) || is_an_alternative(tensor.name))
      continue;
    fail("tensor {} has no place in the architecture {}, so the file is of a variant that is not supported",
         tensor.name, loader.settings.architecture());
  }
}

}  // namespace lockstep
