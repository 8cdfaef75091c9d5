// DeepSeek V4: hyper-connections around window attention with compressed rows, and around experts.

#include <cstring>

#include "base/error.h"
#include "base/mapped_file.h"
#include "model/architectures.h"
#include "model/compressor.h"
#include "model/deepseek4_settings.h"
#include "model/hyper_connection.h"
#include "model/indexer.h"
#include "model/window_attention.h"

namespace lockstep {
namespace {

// [vocabulary, used]: the experts of each token id.
std::vector<int32_t> read_hash_routes(const Weights& weights, const ExpertShape& shape, int64_t vocabulary) {
  const Tensor& table = weights.tensor("ffn_gate_tid2eid", {shape.used, vocabulary});
  if (table.type != TensorType::I32) {
    fail("tensor {} has the type {}, where I32 is expected", table.name, type_info(table.type).name);
  }
  std::vector<int32_t> routes(shape.used * vocabulary);
  if (!weights.has_bytes()) return routes;
  fetch_pages(table.bytes);
  std::memcpy(routes.data(), table.bytes.data(), table.bytes.size());
  release_pages(table.bytes);
  for (int64_t i = 0; i < std::ssize(routes); ++i) {
    if (routes[i] >= 0 && routes[i] < shape.count) continue;
    fail("tensor {} sends token {} to expert {}, but there are {} experts", table.name, i / shape.used, routes[i],
         shape.count);
  }
  return routes;
}

class DeepSeek4 : public Architecture {
 public:
  explicit DeepSeek4(Loader& loader)
      : embedding_(loader.embedding()),
        streams_(read_stream_count(loader.settings)),
        shape_(read_window_shape(loader.settings)),
        window_rotary_(loader.settings, shape_.rotary),
        compressed_rotary_(read_compressed_rotary(loader.settings, shape_.rotary)) {
    const std::vector<int64_t> ratios = read_compress_ratios(loader, {kIndexedRatio, kDenseRatio});
    for (int index = 0; index < std::ssize(ratios); ++index)
      layers_.push_back(load_layer(loader, index, ratios[index]));
    merge_.emplace(loader.outside_layers(static_cast<int>(ratios.size())), "output_hc", embedding_.columns(),
                   HyperConnection::Use::ReadOnly);
  }

  int layers() const override { return static_cast<int>(layers_.size()); }

  void begin(Pass& pass) const override {
    pass.carry(embed_as_streams(pass, embedding_, streams_));
    pass.carry(window_rotary_.angles(pass));
    pass.carry(compressed_rotary_.angles(pass));
  }

  void layer(Pass& pass, int index) const override {
    if (attention(pass, layers_[index])) experts(pass, layers_[index]);
  }

  View merged_residual(Pass& pass) const override { return read_streams(pass, merge_->coefficients(pass)); }

 private:
  enum Carried { kResidual, kWindowAngles, kCompressedAngles };

  static constexpr int64_t kIndexedRatio = 4;  // an indexer picks among the compressed rows
  static constexpr int64_t kDenseRatio = 128;  // all of them are seen

  struct Layer {
    HyperConnection around_attention;
    NormWeights attention_norm;
    WindowAttention attention;
    HyperConnection around_experts;
    NormWeights experts_norm;
    MixtureOfExperts experts;
    std::vector<int32_t> hash_routes;  // in the first layers only
    std::optional<Compressor> compressor;
    std::optional<Compressor> index_compressor;
    std::optional<Indexer> indexer;
  };

  // Returns whether any token goes on.
  bool attention(Pass& pass, const Layer& layer) const {
    const Scratch::Scope scope(pass.device().scratch());
    const Carried angles = layer.compressor ? kCompressedAngles : kWindowAngles;
    View mix = layer.around_attention.coefficients(pass);
    View x = read_streams(pass, mix, layer.attention_norm);

    layer.attention.write_window(pass, x, pass.carried(angles));
    if (layer.compressor) compress(pass, *layer.compressor, x);
    if (layer.index_compressor) compress(pass, *layer.index_compressor, x);
    if (!pass.keep_outputs({&x, &mix})) return false;

    const View latent = layer.attention.query_latent(pass, x);
    const CachedRows history = layer.compressor ? pass.visible(layer.compressor->rows()) : CachedRows{};
    IndexView selection;
    if (layer.indexer) {
      const CachedRows keys = pass.visible(layer.index_compressor->rows());
      selection = layer.indexer->select(pass, {x, latent, pass.carried(angles)}, keys);
    }
    write_streams(pass, layer.attention.attend(pass, latent, pass.carried(angles), history, selection), mix);
    return true;
  }

  void compress(Pass& pass, const Compressor& compressor, View x) const {
    const Scratch::Scope scope(pass.device().scratch());
    compressor.write(pass, compressor.pool(pass, x, compressed_rotary_));
  }

  void experts(Pass& pass, const Layer& layer) const {
    const View mix = layer.around_experts.coefficients(pass);
    const View x = read_streams(pass, mix, layer.experts_norm);
    const View y = pass.allocate(1, x.width);
    layer.experts.apply(pass, x, y, layer.hash_routes.empty() ? IndexView{} : hashed_experts(pass, layer.hash_routes));
    write_streams(pass, y, mix);
  }

  IndexView hashed_experts(Pass& pass, std::span<const int32_t> routes) const {
    const int64_t used = std::ssize(routes) / embedding_.rows();
    std::vector<int32_t> chosen;
    for (const Pass::Slot slot : pass.slots()) {
      const auto route = routes.subspan(pass.history(slot).back() * used, used);
      chosen.append_range(route);
    }
    const IndexView uploaded = pass.allocate(1, used).bits_as<int32_t>();
    pass.device().upload(chosen.data(), uploaded.data, static_cast<int64_t>(std::span(chosen).size_bytes()));
    return uploaded;
  }

  Layer load_layer(Loader& loader, int index, int64_t ratio) const {
    const Settings& settings = loader.settings;
    const Weights weights = loader.layer(index);
    const int64_t width = embedding_.columns();
    const bool hashed = index < settings.integer("hash_layer_count", 0, Settings::kMostLayers, 0);
    ExpertShape experts = read_deepseek4_experts(settings, index);
    experts.needs_bias = !hashed;
    Layer layer{{weights, "hc_attn", width},
                weights.norm("attn_norm", width),
                {weights, shape_, width, WindowAttention::QueryNorm::EachHead},
                {weights, "hc_ffn", width},
                weights.norm("ffn_norm", width),
                {weights, width, experts}};
    if (hashed) layer.hash_routes = read_hash_routes(weights, experts, embedding_.rows());

    const auto compressor = [&](const char* name, int64_t row, TensorType type) {
      const CompressorShape shape{ratio, row, type, /*overlapped=*/ratio == kIndexedRatio, /*position_bias=*/true};
      return Compressor(weights, name, shape, width);
    };
    if (ratio != 0) layer.compressor = compressor("attn_compressor", shape_.row, loader.cache_types.keys);
    if (ratio == kIndexedRatio) {
      const IndexerShape indexer = read_indexer_shape(settings, shape_.rotary);
      layer.index_compressor = compressor("indexer_compressor", indexer.width, kIndexKeyType);
      layer.indexer.emplace(weights, indexer, width, shape_.query_rank, Pairing::Adjacent);
    }
    return layer;
  }

  const Tensor& embedding_;
  int64_t streams_;
  WindowShape shape_;
  Rotary window_rotary_;
  Rotary compressed_rotary_;
  std::vector<Layer> layers_;
  std::optional<HyperConnection> merge_;
};

}  // namespace

std::unique_ptr<Architecture> load_deepseek4(Loader& loader) { return std::make_unique<DeepSeek4>(loader); }

}  // namespace lockstep
