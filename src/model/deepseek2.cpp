// DeepSeek V2, V3, R1 and Kimi-K2: multi-head latent attention in its absorbed form, then dense or routed experts.
// V3.2 adds an indexer, and attends only to the rows that it selects.

#include "model/architectures.h"
#include "model/feed_forward.h"
#include "model/indexer.h"
#include "model/latent_weights.h"
#include "model/rotary.h"
#include "model/slices.h"

namespace lockstep {
namespace {

ExpertShape read_deepseek2_experts(const Loader& loader, const Weights& weights) {
  const Settings& settings = loader.settings;
  ExpertShape shape = read_expert_shape(settings);
  shape.shared = settings.integer("expert_shared_count", 0, shape.count);
  // Only other vendors' files have a selection bias without the key, and they may mean either gate.
  settings.require(settings.has("expert_gating_func") || !weights.has("exp_probs_b", ".bias"), "expert_gating_func",
                   "is missing, and a model with a selection bias cannot be assumed to gate by softmax");
  const int64_t groups = std::max<int64_t>(1, settings.integer("expert_group_count", 0, kMostExpertGroups, 1));
  const int64_t groups_used = groups == 1 ? 1 : settings.count("expert_group_used_count", groups, groups);
  settings.require(shape.count % groups == 0 && shape.count / groups * groups_used >= shape.used, "expert_group_count",
                   "must divide the expert count and leave enough experts to choose from");
  shape.routing = {.gating = settings.count("expert_gating_func", 1, 2) == 1 ? Gating::Softmax : Gating::Sigmoid,
                   .groups = groups,
                   .groups_used = groups_used,
                   .normalise = settings.flag("expert_weights_norm", false),
                   .scale = static_cast<float>(settings.factor("expert_weights_scale"))};
  return shape;
}

class DeepSeek2 : public Architecture {
 public:
  explicit DeepSeek2(Loader& loader)
      : embedding_(loader.embedding()),
        shape_(read_latent_shape(loader.settings)),
        rotary_(loader.settings, shape_.rotary) {
    const Settings& settings = loader.settings;
    // DeepSeek puts YaRN's correction on the whole score. A file without the multiplier means the generic kind.
    const double log_factor = settings.has("rope.scaling.type") ? rotary_.scale_frequencies(settings) : 0;
    if (!settings.has("rope.scaling.yarn_log_multiplier")) rotary_.set_magnitude(1 + 0.1 * log_factor);
    const double correction = 1 + settings.real("rope.scaling.yarn_log_multiplier", 0) * log_factor;
    scale_ = static_cast<float>(correction * correction / std::sqrt(shape_.plain + shape_.rotary));

    const int count = loader.blocks_before_drafts();
    for (int index = 0; index < count; ++index) layers_.push_back(load_layer(loader, index));
  }

  int layers() const override { return static_cast<int>(layers_.size()); }

  void begin(Pass& pass) const override {
    pass.carry(pass.embed(embedding_));
    pass.carry(rotary_.angles(pass));
  }

  void layer(Pass& pass, int index) const override {
    const Layer& layer = layers_[index];
    if (attention(pass, layer)) layer.feed_forward.apply(pass);
  }

 private:
  enum Carried { kResidual, kAngles };

  struct QueryLatent {
    Linear down;
    NormWeights norm;
  };

  struct Sparsity {
    Indexer indexer;
    Linear to_key;
    NormWeights key_norm;
    int keys;  // the stream
  };

  struct Layer {
    NormWeights norm;
    Linear to_latent;
    NormWeights latent_norm;
    int latents;                              // the stream: a normalised latent, then a rotated key
    std::optional<QueryLatent> query_latent;  // V2-Lite has none
    Linear to_queries;
    AbsorbedWeights absorbed;
    Linear output;
    FeedForwardBlock feed_forward;
    std::optional<Sparsity> sparsity;
  };

  // Returns whether any token goes on.
  bool attention(Pass& pass, const Layer& layer) const {
    Device& device = pass.device();
    const Scratch::Scope scope(device.scratch());
    View x = pass.normalised(pass.residual(), layer.norm);

    const View row = pass.project(layer.to_latent, x);
    pass.normalise(row.columns(0, shape_.latent), layer.latent_norm);
    device.rotate(row.last_columns(shape_.rotary), {pass.carried(kAngles), Pairing::Adjacent});
    pass.store(layer.latents, row);
    if (layer.sparsity) write_index_keys(pass, *layer.sparsity, x);
    if (!pass.keep_outputs({&x})) return false;

    View query_input = x;
    if (layer.query_latent) {
      query_input = pass.project(layer.query_latent->down, x);
      pass.normalise(query_input, layer.query_latent->norm);
    }
    const View angles = pass.carried(kAngles);
    const IndexView selection = layer.sparsity ? layer.sparsity->indexer.select(pass, {x, query_input, angles},
                                                                                pass.visible(layer.sparsity->keys))
                                               : IndexView{};
    const CachedRows latents = pass.visible(layer.latents);
    for_each_slice(pass, pass.all_slots(), [&](SlotRange slice) {
      const View queries = absorbed_queries(pass, layer, slice.of(query_input), slice.of(angles));
      const View attended = device.scratch().view(slice.count, shape_.heads, shape_.latent);
      device.attend({.queries = queries,
                     .scale = scale_,
                     .history = slice.of(latents),
                     .selection = selection.width == 0 ? IndexView{} : slice.of(selection)},
                    attended);
      const View values = pass.project(layer.absorbed.latent_to_value, attended);
      device.add(pass.project(layer.output, values.joined()), slice.of(pass.residual()));
    });
    return true;
  }

  static void write_index_keys(Pass& pass, const Sparsity& sparsity, View x) {
    const View keys = pass.project(sparsity.to_key, x);
    pass.normalise(keys, sparsity.key_norm);
    sparsity.indexer.rotate(pass, keys, pass.carried(kAngles));
    pass.store(sparsity.keys, keys);
  }

  // [tokens, heads, latent + rotary]: queries that multiply the cached rows directly.
  View absorbed_queries(Pass& pass, const Layer& layer, View input, View angles) const {
    Device& device = pass.device();
    const View absorbed = device.scratch().view(input.tokens, shape_.heads, shape_.latent + shape_.rotary);
    const Scratch::Scope scope(device.scratch());
    const View queries = pass.project(layer.to_queries, input).as_heads(shape_.heads);
    pass.project(layer.absorbed.query_to_latent, queries.columns(0, shape_.plain), absorbed.columns(0, shape_.latent));
    device.rotate(queries.last_columns(shape_.rotary), {angles, Pairing::Adjacent});
    device.copy(queries.last_columns(shape_.rotary), absorbed.last_columns(shape_.rotary));
    return absorbed;
  }

  Layer load_layer(Loader& loader, int index) const {
    const Settings& settings = loader.settings;
    const Weights weights = loader.layer(index);
    const int64_t width = embedding_.columns();
    const int64_t row_width = shape_.latent + shape_.rotary;
    const int64_t query_rows = shape_.heads * (shape_.plain + shape_.rotary);
    const bool has_rank = settings.integer("attention.q_lora_rank", 0, Settings::kMostSize, 0) > 0;
    const int64_t rank = has_rank && !weights.has("attn_q") ? settings.count("attention.q_lora_rank") : 0;
    const bool dense = index < settings.integer("leading_dense_block_count", 0, Settings::kMostLayers, 0);
    return {weights.norm("attn_norm", width),
            weights.linear("attn_kv_a_mqa", width, row_width),
            weights.norm("attn_kv_a_norm", shape_.latent),
            weights.stream({.name = "latents", .type = loader.cache_types.keys, .width = row_width}),
            rank > 0 ? std::optional(
                           QueryLatent{weights.linear("attn_q_a", width, rank), weights.norm("attn_q_a_norm", rank)})
                     : std::nullopt,
            rank > 0 ? weights.linear("attn_q_b", rank, query_rows) : weights.linear("attn_q", width, query_rows),
            load_absorbed(weights, shape_),
            weights.linear("attn_output", shape_.heads * shape_.value, width),
            dense ? FeedForwardBlock(weights, width, settings.count("feed_forward_length"))
                  : FeedForwardBlock(weights, width, read_deepseek2_experts(loader, weights)),
            settings.architecture() == "deepseek32" ? std::optional(load_sparsity(weights, rank)) : std::nullopt};
  }

  Sparsity load_sparsity(const Weights& weights, int64_t query_rank) const {
    constexpr float kLayerNormEpsilon = 1e-6f;  // it has no key
    weights.settings().require(query_rank > 0, "attention.q_lora_rank",
                               "must be set: the indexer reads the query latent");
    const IndexerShape shape = read_indexer_shape(weights.settings(), shape_.rotary);
    const int64_t width = embedding_.columns();
    return {{weights, shape, width, query_rank, Pairing::HalfSplit},
            weights.linear("indexer.attn_k", width, shape.width),
            {kLayerNormEpsilon, weights.vector("indexer.k_norm", {shape.width}),
             weights.vector("indexer.k_norm", {shape.width}, ".bias")},
            weights.stream({.name = "index_keys", .type = kIndexKeyType, .width = shape.width})};
  }

  const Tensor& embedding_;
  LatentShape shape_;
  Rotary rotary_;
  float scale_;
  std::vector<Layer> layers_;
};

}  // namespace

std::unique_ptr<Architecture> load_deepseek2(Loader& loader) { return std::make_unique<DeepSeek2>(loader); }

}  // namespace lockstep
