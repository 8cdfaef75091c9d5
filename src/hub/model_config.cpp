#include "hub/model_config.h"

#include <cmath>
#include <numbers>

#include "base/file_io.h"
#include "format/json_text.h"
#include "hub/checkpoint.h"

namespace lockstep::hub {
namespace {

using nlohmann::json;

constexpr int64_t kMaxRepeats = 1024;  // of blocks, heads and experts
constexpr int64_t kMaxHeadSize = 4096;
constexpr int64_t kMaxDimension = 1 << 22;
constexpr int64_t kMaxContext = INT32_MAX;

int64_t config_count(const json& config, std::string_view key, int64_t most, int64_t fallback = 0) {
  const json& value = member(config, key);
  if (value.is_null() && fallback > 0) return fallback;
  if (!is_integer_in(value, 1, most)) fail("config.json: {} is {}, but must be from 1 to {}", key, value.dump(), most);
  return value;
}

double config_real(const json& config, std::string_view key, double fallback = 0) {
  const json& value = member(config, key);
  if (value.is_null() && fallback > 0) return fallback;
  if (!value.is_number() || !std::isnormal(value.get<float>()) || value < 0) {
    fail("config.json: {} is {}, but must be a positive number", key, value.dump());
  }
  return value;
}

// The setting must be absent or have this value.
void require_setting(const json& config, std::string_view key, const json& supported) {
  const json& value = member(config, key);
  if (!value.is_null() && value != supported) {
    fail("cannot convert a model whose {} is {}; look for a GGUF of it", key, value.dump());
  }
}

std::string architecture_of(const json& config) {
  const std::map<json, std::string> known = {{"LlamaForCausalLM", "llama"},
                                             {"Qwen2ForCausalLM", "qwen2"},
                                             {"Qwen3ForCausalLM", "qwen3"},
                                             {"Qwen3MoeForCausalLM", "qwen3moe"}};
  const json& name = config.at("architectures").at(0);
  if (!known.contains(name)) {
    fail("cannot convert the architecture {}, only Llama, Qwen2, Qwen3 and Qwen3 MoE; look for a GGUF of this model",
         name.dump());
  }
  return known.at(name);
}

// Pairs that turn often within the original context keep their speed, slow ones are slowed by the whole factor, and
// those between get a blend.
std::vector<float> llama3_rope_freqs(const json& rope, double base, int64_t head_size) {
  const double factor = config_real(rope, "factor", 8);
  const double few_turns = config_real(rope, "low_freq_factor", 1);
  const double many_turns = config_real(rope, "high_freq_factor", 4);
  const int64_t context = config_count(rope, "original_max_position_embeddings", kMaxContext, 8192);
  std::vector<float> divisors;
  for (int64_t pair = 0; pair < head_size / 2; ++pair) {
    const double turns = context * std::pow(base, -2.0 * pair / head_size) / (2 * std::numbers::pi);
    const double kept = turns >= many_turns  ? 1
                        : turns <= few_turns ? 0
                                             : (turns - few_turns) / (many_turns - few_turns);
    divisors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return divisors;
}

void read_rope(const json& config, int64_t context, ModelConfig& model) {
  const json& rope = member(config, member(config, "rope_scaling").is_null() ? "rope_parameters" : "rope_scaling");
  const std::string prefix = model.architecture + ".rope.";
  const double base = config_real(rope, "rope_theta", config_real(config, "rope_theta", 10000));
  model.metadata.set_real(prefix + "freq_base", base);
  require_setting(config, "partial_rotary_factor", 1);
  require_setting(rope, "partial_rotary_factor", 1);
  require_setting(rope, "full_attention", nullptr);
  require_setting(rope, "mrope_section", nullptr);

  const json& type = member(rope, rope.contains("rope_type") ? "rope_type" : "type");
  if (type.is_null() || type == "default") return;
  if (type == "llama3" && model.architecture == "llama") {
    model.rope_freqs = llama3_rope_freqs(rope, base, model.head_size);
    return;
  }
  if (type != "linear" && type != "yarn") fail("cannot convert a model whose rope scaling is {}", type.dump());
  model.metadata.set_string(prefix + "scaling.type", type);
  model.metadata.set_real(prefix + "scaling.factor", config_real(rope, "factor"));
  if (type == "linear") return;
  model.metadata.set_integer(prefix + "scaling.original_context_length",
                             config_count(rope, "original_max_position_embeddings", kMaxContext, context));
  require_setting(rope, "beta_fast", 32);
  require_setting(rope, "beta_slow", 1);
  require_setting(rope, "truncate", true);
  for (const char* key : {"attention_factor", "mscale", "mscale_all_dim"}) require_setting(rope, key, nullptr);
}

void read_experts(const json& config, ModelConfig& model) {
  require_setting(config, "decoder_sparse_step", 1);
  require_setting(config, "mlp_only_layers", json::array());
  if (member(config, "norm_topk_prob") != true) fail("cannot convert a model whose norm_topk_prob is not true");
  model.experts =
      config_count(config, config.contains("num_experts") ? "num_experts" : "num_local_experts", kMaxRepeats);
  model.feed_forward = config_count(config, "moe_intermediate_size", kMaxDimension);
  const std::string prefix = model.architecture + ".expert_";
  model.metadata.set_integer(prefix + "count", model.experts);
  model.metadata.set_integer(prefix + "used_count", config_count(config, "num_experts_per_tok", model.experts));
  model.metadata.set_integer(prefix + "feed_forward_length", model.feed_forward);
}

ModelConfig model_config_of(const json& config) {
  ModelConfig model{.architecture = architecture_of(config)};
  if (!member(config, "quantization_config").is_null()) {
    fail("cannot convert a model that has a quantization_config; use its unquantised original, or a GGUF of it");
  }
  require_setting(config, "hidden_act", "silu");
  require_setting(config, "use_sliding_window", false);

  model.blocks = config_count(config, "num_hidden_layers", kMaxRepeats);
  model.width = config_count(config, "hidden_size", kMaxDimension);
  model.feed_forward = config_count(config, "intermediate_size", kMaxDimension);
  model.heads = config_count(config, "num_attention_heads", kMaxRepeats);
  model.kv_heads = config_count(config, "num_key_value_heads", model.heads, model.heads);
  model.head_size =
      config_count(config, "head_dim", kMaxHeadSize, model.architecture == "qwen3" ? 128 : model.width / model.heads);
  model.vocabulary = config_count(config, "vocab_size", kMaxDimension);
  model.tied_output = member(config, "tie_word_embeddings") == true;
  if (model.head_size % 2 != 0) fail("config.json: the head size {} is odd", model.head_size);
  const int64_t context = config_count(config, "max_position_embeddings", kMaxContext);

  const auto set = [&](const char* key, int64_t value) {
    model.metadata.set_integer(model.architecture + "." + key, value);
  };
  set("block_count", model.blocks);
  set("context_length", context);
  set("embedding_length", model.width);
  set("feed_forward_length", model.feed_forward);
  set("attention.head_count", model.heads);
  set("attention.head_count_kv", model.kv_heads);
  set("attention.key_length", model.head_size);
  set("attention.value_length", model.head_size);
  if (model.architecture == "llama") {
    set("vocab_size", model.vocabulary);
    set("rope.dimension_count", model.head_size);
  }
  model.metadata.set_real(model.architecture + ".attention.layer_norm_rms_epsilon",
                          config_real(config, "rms_norm_eps", 1e-6));
  read_rope(config, context, model);
  if (model.architecture == "qwen3moe") read_experts(config, model);
  return model;
}

}  // namespace

ModelConfig read_model_config(const std::filesystem::path& checkpoint) {
  const auto path = checkpoint / kConfigFile;
  return with_json(read_file(path), path.string(), model_config_of);
}

}  // namespace lockstep::hub
