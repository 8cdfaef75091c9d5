// llama, qwen2, qwen3 and qwen3moe: one pre-norm decoder with grouped-query attention and a few switches.

#include "model/architectures.h"
#include "model/feed_forward.h"
#include "model/rotary.h"

namespace lockstep {
namespace {

class Llama : public Architecture {
 public:
  explicit Llama(Loader& loader)
      : embedding_(loader.embedding()),
        heads_(loader.settings.count("attention.head_count")),
        key_heads_(loader.settings.count("attention.head_count_kv", heads_, heads_)),
        head_width_(loader.settings.count("attention.key_length", embedding_.columns() / heads_)),
        pairing_(loader.settings.architecture() == "llama" ? Pairing::Adjacent : Pairing::HalfSplit),
        rotary_(loader.settings, head_width_) {
    const Settings& settings = loader.settings;
    settings.require(heads_ % key_heads_ == 0, "attention.head_count_kv", "must divide the head count");
    for (const char* key : {"attention.value_length", "rope.dimension_count"}) {
      settings.require(settings.count(key, head_width_) == head_width_, key, "must equal the key length");
    }
    settings.require(!settings.has("rope.scaling.yarn_log_multiplier"), "rope.scaling.yarn_log_multiplier",
                     "marks Mistral's variant of YaRN, which is not supported");

    const Weights outside = loader.outside_layers(0);
    if (outside.has("rope_freqs")) rotary_.divide_frequencies(outside.floats("rope_freqs", {head_width_ / 2}));
    rotary_.set_magnitude(1 + 0.1 * rotary_.scale_frequencies(settings));

    const int64_t count = settings.count("block_count", {}, Settings::kMostLayers);
    for (int index = 0; index < count; ++index) layers_.push_back(load_layer(loader, loader.layer(index)));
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

  struct Layer {
    NormWeights norm;
    std::array<Linear, 3> qkv;
    std::optional<NormWeights> query_norm;
    std::optional<NormWeights> key_norm;
    Linear output;
    int keys;
    int values;
    FeedForwardBlock feed_forward;
  };

  // Returns whether any token goes on.
  bool attention(Pass& pass, const Layer& layer) const {
    const Scratch::Scope scope(pass.device().scratch());
    View x = pass.normalised(pass.residual(), layer.norm);
    auto [query, key, value] = pass.project_all(x, layer.qkv[0], layer.qkv[1], layer.qkv[2]);
    position(pass, key.as_heads(key_heads_), layer.key_norm);
    pass.store(layer.keys, key);
    pass.store(layer.values, value);
    if (!pass.keep_outputs({&query})) return false;

    position(pass, query.as_heads(heads_), layer.query_norm);
    const View attended = pass.allocate(heads_, head_width_);
    pass.device().attend({.queries = query.as_heads(heads_),
                          .scale = 1 / std::sqrt(static_cast<float>(head_width_)),
                          .history = pass.visible(layer.keys),
                          .values = pass.visible(layer.values)},
                         attended);
    pass.device().add(pass.project(layer.output, attended.joined()), pass.residual());
    return true;
  }

  void position(Pass& pass, View heads, const std::optional<NormWeights>& norm) const {
    if (norm) pass.normalise(heads, *norm);
    pass.device().rotate(heads, {pass.carried(kAngles), pairing_});
  }

  Layer load_layer(const Loader& loader, const Weights& weights) const {
    const int64_t width = embedding_.columns();
    const int64_t key_width = key_heads_ * head_width_;
    const auto head_norm = [&](const char* name) {
      const bool present = weights.has(name) || loader.settings.architecture().starts_with("qwen3");
      return present ? std::optional(weights.norm(name, head_width_)) : std::nullopt;
    };
    return {weights.norm("attn_norm", width),
            load_qkv(weights, {heads_ * head_width_, key_width, key_width}),
            head_norm("attn_q_norm"),
            head_norm("attn_k_norm"),
            weights.linear("attn_output", heads_ * head_width_, width),
            weights.stream({.name = "keys", .type = loader.cache_types.keys, .width = key_width}),
            weights.stream({.name = "values", .type = loader.cache_types.values, .width = key_width}),
            load_feed_forward(loader.settings, weights)};
  }

  std::array<Linear, 3> load_qkv(const Weights& weights, std::array<int64_t, 3> rows) const {
    const int64_t width = embedding_.columns();
    if (!weights.has("attn_qkv")) {
      return {weights.linear("attn_q", width, rows[0]), weights.linear("attn_k", width, rows[1]),
              weights.linear("attn_v", width, rows[2])};
    }
    const int64_t total = rows[0] + rows[1] + rows[2];
    const MatrixSource fused = weights.source("attn_qkv", width, total);
    const Vector bias = weights.has("attn_qkv", ".bias") ? weights.vector("attn_qkv", {total}, ".bias") : Vector{};
    std::array<Linear, 3> parts;
    for (int64_t part = 0, first = 0; part < 3; first += rows[part++]) {
      parts[part] = weights.linear(some_rows(fused, first, rows[part]));
      if (bias) parts[part].bias.buffer = Buffer(bias.buffer, reinterpret_cast<std::byte*>(bias.data() + first));
    }
    return parts;
  }

  FeedForwardBlock load_feed_forward(const Settings& settings, const Weights& weights) const {
    const int64_t hidden = settings.count("feed_forward_length");
    const bool is_qwen_moe = settings.architecture() == "qwen3moe";
    if (!is_qwen_moe && settings.integer("expert_count", 0, Settings::kMostSize, 0) == 0) {
      return {weights, embedding_.columns(), hidden};
    }
    ExpertShape shape =
        read_expert_shape(settings, is_qwen_moe ? hidden / settings.count("expert_used_count") : hidden);
    shape.routing = {.gating = Gating::Softmax, .normalise = true};
    return {weights, embedding_.columns(), shape};
  }

  const Tensor& embedding_;
  int64_t heads_;
  int64_t key_heads_;
  int64_t head_width_;
  Pairing pairing_;
  Rotary rotary_;
  std::vector<Layer> layers_;
};

}  // namespace

std::unique_ptr<Architecture> load_llama(Loader& loader) { return std::make_unique<Llama>(loader); }

}  // namespace lockstep
