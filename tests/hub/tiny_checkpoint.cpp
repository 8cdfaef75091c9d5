#include "hub/tiny_checkpoint.h"

#include <random>

#include "base/numbers.h"

namespace lockstep::test {
namespace {

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

}  // namespace

using nlohmann::json;

TinyCheckpoint::TinyCheckpoint(const std::string& architecture) {
  config = json::parse(R"({"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 40, "head_dim": 16,
    "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 8, "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5, "rope_theta": 500000, "tie_word_embeddings": true, "bos_token_id": 3})");
  config["architectures"] = json::array({architecture});
  tokenizer = json::parse(R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
    "added_tokens": [{"id": 3, "content": "<s>", "special": true}, {"id": 4, "content": "<|end|>", "special": false}]})");
  tokenizer_config = json::parse(R"({"eos_token": {"content": "<|end|>"}, "chat_template": "{{ messages }}",
    "added_tokens_decoder": {"5": {"content": "<think>", "special": false}}})");

  const std::string layer = "model.layers.0.";
  const auto add = [&](const std::string& name, Shape shape) { shapes[layer + name + ".weight"] = std::move(shape); };
  const auto add_feed_forward = [&](const std::string& prefix) {
    add(prefix + "gate_proj", {40, 32});
    add(prefix + "up_proj", {40, 32});
    add(prefix + "down_proj", {32, 40});
  };
  shapes["model.embed_tokens.weight"] = {8, 32};
  shapes["model.norm.weight"] = {32};
  for (const char* name : {"input_layernorm", "post_attention_layernorm"}) add(name, {32});
  for (const char* name : {"self_attn.q_proj", "self_attn.o_proj"}) add(name, {32, 32});
  for (const char* name : {"self_attn.k_proj", "self_attn.v_proj"}) add(name, {16, 32});
  if (architecture.starts_with("Qwen3")) {
    for (const char* name : {"self_attn.q_norm", "self_attn.k_norm"}) add(name, {16});
  }
  if (architecture != "Qwen3MoeForCausalLM") {
    add_feed_forward("mlp.");
    return;
  }
  config.update(json::parse(
      R"({"num_experts": 12, "num_experts_per_tok": 2, "moe_intermediate_size": 40, "norm_topk_prob": true})"));
  add("mlp.gate", {12, 32});
  for (int expert = 0; expert < 12; ++expert) add_feed_forward("mlp.experts." + std::to_string(expert) + ".");
}

std::vector<float> TinyCheckpoint::values(const std::string& tensor) const {
  std::seed_seq seed(tensor.begin(), tensor.end());
  std::mt19937 random(seed);
  int64_t count = 1;
  for (const int64_t size : shapes.at(tensor)) count *= size;
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 257) / 128 - 1;
  return values;
}

std::map<std::string, std::string> TinyCheckpoint::files() const {
  std::map<std::string, std::string> files = {{"config.json", config.dump()},
                                              {"tokenizer.json", tokenizer.dump()},
                                              {"tokenizer_config.json", tokenizer_config.dump()}};
  std::map<std::string, json> headers;
  json index;
  int count = 0;
  for (const auto& [name, shape] : shapes) {
    const std::string file = shards == 1 ? "model.safetensors" : std::to_string(count++ % shards) + ".safetensors";
    std::string& data = files[file];
    const size_t begin = data.size();
    for (const float value : values(name)) {
      data += dtype == "F32"   ? bytes_of(value)
              : dtype == "F16" ? bytes_of(float_to_half(value))
                               : bytes_of(value).substr(2);
    }
    headers[file][name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {begin, data.size()}}};
    index["weight_map"][name] = file;
  }
  for (const auto& [file, header] : headers) files[file] = safetensors_bytes(header.dump(), files[file]);
  if (shards > 1) files["model.safetensors.index.json"] = index.dump();
  return files;
}

std::string safetensors_bytes(std::string_view header, std::string_view data) {
  return bytes_of(uint64_t{header.size()}).append(header).append(data);
}

}  // namespace lockstep::test
