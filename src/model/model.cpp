#include "model/model.h"

#include <fmt/ranges.h>

#include <map>
#include <ranges>

#include "base/error.h"
#include "base/mapped_file.h"
#include "model/architectures.h"
#include "model/relay.h"
#include "model/silent_damage.h"
#include "model/unsupported.h"

namespace lockstep {
namespace {

std::unique_ptr<Architecture> load_architecture(Loader& loader) {
  const std::map<std::string, decltype(&load_llama)> known = {
      {"deepseek2", load_deepseek2},   {"deepseek32", load_deepseek2}, {"deepseek4", load_deepseek4},
      {"deepseek41", load_deepseek41}, {"llama", load_llama},          {"qwen2", load_llama},
      {"qwen3", load_llama},           {"qwen3moe", load_llama},
  };
  const auto found = known.find(loader.settings.architecture());
  if (found != known.end()) return found->second(loader);
  fail("the architecture {:?} is not supported (supported: {})", loader.settings.architecture(),
       fmt::join(std::views::keys(known), ", "));
}

}  // namespace

View Architecture::merged_residual(Pass& pass) const { return pass.residual(); }

struct Model::Head {
  NormWeights norm;
  Linear output;
};

Model::Model(const Gguf& file, Placement& placement, CacheTypes cache_types)
    : file_(file), placement_(placement), relay_(dynamic_cast<Relay*>(&placement)) {
  if (relay_ != nullptr) relay_->start_loading(cache_types);
  try {
    Loader loader{file, Settings(file.metadata()), placement, cache_types, streams_, experts_};
    architecture_ = load_architecture(loader);
    refuse_unsupported_settings(loader.settings);
    refuse_uncounted_blocks(loader);
    for (int layer = 0; layer < layers(); ++layer) {
      if (loader.layer(layer).has_bytes()) refuse_non_finite_ranking_weights(file, layer);
    }
    context_length_ = loader.settings.count("context_length", {}, Settings::kMostPositions);

    const Tensor& embedding = loader.embedding();
    vocabulary_size_ = embedding.rows();
    const Weights weights = loader.outside_layers(layers());
    const bool tied = !weights.has("output");
    head_ = std::make_unique<Head>(
        Head{weights.norm("output_norm", embedding.columns()),
             weights.linear(tied ? "token_embd" : "output", embedding.columns(), vocabulary_size_)});
    refuse_unused_tensors(loader, layers());
    // The system maps far more than the small tensors that were read.
    for (const Tensor& tensor : placement.is_rehearsal() ? std::span<const Tensor>() : file.tensors())
      release_pages(tensor.bytes);
  } catch (const Error& error) {
    const std::string path = file.path().string();
    if (std::string_view(error.what()).contains(path)) throw;
    fail("{}: {}", path, error.what());
  }
  if (relay_ != nullptr) relay_->finish_loading(*this);
}

Model::~Model() = default;

View Model::logits(Pass& pass, View residual) const {
  return pass.project(head_->output, pass.normalised(residual, head_->norm));
}

void Model::prepare_experts() const {
  const auto prepare_own = [&] {
    for (const auto& experts : experts_) experts->prepare();
  };
  relay_ != nullptr ? relay_->prepare_experts(prepare_own) : prepare_own();
}

}  // namespace lockstep
