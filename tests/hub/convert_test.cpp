#include "base/file_io.h"
#include "format/safetensors.h"
#include "hub/hub_test.h"
#include "hub/model_source.h"
#include "hub/tiny_checkpoint.h"
#include "text/tokenizer.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::ElementsAre;

class Conversion : public HubTest {
 protected:
  void save() {
    fs::remove_all(folder_);
    fs::remove_all(temp_ / "cache");
    for (const auto& [name, bytes] : model_.files()) put(folder_ / name, bytes);
  }

  fs::path convert() {
    save();
    return local_model(folder_);
  }

  // The rows of `stored` from `first` on must be the rows `order` of the source, or all of them as they come.
  void expect_rows(const Tensor& stored, TensorType type, const std::string& source, std::vector<int> order = {},
                   int64_t first = 0) const {
    SCOPED_TRACE(stored.name);
    ASSERT_EQ(stored.type, type);
    std::vector<float> got(stored.columns() * stored.rows());
    decode_row(type, stored.bytes.data(), got);
    const std::vector<float> expected = model_.values(source);
    const int64_t rows = model_.shapes.at(source)[0];
    const int64_t columns = std::ssize(expected) / rows;
    // Half a step of 1/127, plus the rounding of the scale to a half.
    const float tolerance = type == TensorType::Q8_0 ? 0.5f / 127 + 0x1p-11f : 0;
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const int64_t row = order.empty() ? i / columns : order.at(i / columns);
      ASSERT_NEAR(got.at(first * columns + i), expected[row * columns + i % columns], tolerance) << i;
    }
  }

  TinyCheckpoint model_;
  fs::path folder_ = temp_ / "tiny";
};

TEST_F(Conversion, LlamaInterleavesQueriesAndKeysWithinEachHead) {
  model_.shapes["model.layers.0.self_attn.k_proj.bias"] = {16};
  const Gguf gguf(convert());
  const std::vector head = {0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15};
  std::vector two_heads = head;
  for (const int row : head) two_heads.push_back(16 + row);
  const std::string from = "model.layers.0.self_attn.";
  expect_rows(gguf.tensor("blk.0.attn_q.weight"), TensorType::Q8_0, from + "q_proj.weight", two_heads);
  expect_rows(gguf.tensor("blk.0.attn_k.weight"), TensorType::Q8_0, from + "k_proj.weight", head);
  expect_rows(gguf.tensor("blk.0.attn_k.bias"), TensorType::F32, from + "k_proj.bias", head);
  expect_rows(gguf.tensor("blk.0.attn_v.weight"), TensorType::Q8_0, from + "v_proj.weight");
  expect_rows(gguf.tensor("blk.0.ffn_down.weight"), TensorType::F16, "model.layers.0.mlp.down_proj.weight");
  expect_rows(gguf.tensor("blk.0.ffn_norm.weight"), TensorType::F32, "model.layers.0.post_attention_layernorm.weight");
  EXPECT_EQ(gguf.find("output.weight"), nullptr);
  EXPECT_EQ(gguf.metadata().integer("llama.attention.head_count_kv"), 1);
  EXPECT_EQ(gguf.metadata().real("llama.rope.freq_base"), 500000);
}

TEST_F(Conversion, QwenKeepsRowOrderAndStacksExpertsByNumber) {
  model_ = TinyCheckpoint("Qwen3MoeForCausalLM");
  model_.shapes["lm_head.weight"] = {8, 32};
  const Gguf gguf(convert());
  const std::string from = "model.layers.0.";
  expect_rows(gguf.tensor("blk.0.attn_q.weight"), TensorType::Q8_0, from + "self_attn.q_proj.weight");
  expect_rows(gguf.tensor("blk.0.attn_k_norm.weight"), TensorType::F32, from + "self_attn.k_norm.weight");
  expect_rows(gguf.tensor("blk.0.ffn_gate_inp.weight"), TensorType::F32, from + "mlp.gate.weight");
  expect_rows(gguf.tensor("output.weight"), TensorType::Q8_0, "lm_head.weight");
  const Tensor& up = gguf.tensor("blk.0.ffn_up_exps.weight");
  EXPECT_THAT(up.shape, ElementsAre(32, 40, 12, 1));
  expect_rows(up, TensorType::Q8_0, from + "mlp.experts.10.up_proj.weight", {}, 10 * 40);
  EXPECT_EQ(gguf.metadata().integer("qwen3moe.expert_used_count"), 2);
}

TEST_F(Conversion, SourceTypeShardsAndMergeFormDoNotChangeTheFile) {
  const std::string expected = read_file(convert());
  model_.shards = 3;
  model_.tokenizer["model"]["merges"] = json::parse(R"([["a", "b"]])");
  for (const char* dtype : {"F32", "F16"}) {
    model_.dtype = dtype;
    EXPECT_TRUE(read_file(convert()) == expected) << dtype;
  }
}

TEST_F(Conversion, Vocabulary) {
  const Metadata keys = Gguf(convert()).metadata();
  EXPECT_THAT(keys.strings("tokenizer.ggml.tokens"),
              ElementsAre("a", "b", "ab", "<s>", "<|end|>", "<think>", "[PAD6]", "[PAD7]"));
  EXPECT_THAT(keys.integers("tokenizer.ggml.token_type"), ElementsAre(1, 1, 1, 3, 3, 4, 5, 5));
  EXPECT_THAT(keys.strings("tokenizer.ggml.merges"), ElementsAre("a b"));
  EXPECT_EQ(keys.string("tokenizer.ggml.pre"), "gpt-2");
  EXPECT_EQ(keys.integer("tokenizer.ggml.bos_token_id"), 3);
  EXPECT_EQ(keys.integer("tokenizer.ggml.eos_token_id"), 4);
  EXPECT_FALSE(keys.boolean("tokenizer.ggml.add_bos_token", true));
  EXPECT_EQ(keys.string("tokenizer.chat_template"), "{{ messages }}");
}

TEST_F(Conversion, KeepsTheRecommendedSamplingAndEveryEndToken) {
  model_.config["eos_token_id"] = 2;
  const Metadata plain = Gguf(convert()).metadata();
  EXPECT_TRUE(Tokenizer(plain).ends_generation(2));
  EXPECT_FALSE(plain.contains("general.sampling.temp"));

  put(folder_ / "generation_config.json", R"({"temperature": 0.5, "top_k": 20, "top_p": 1, "min_p": null,
                                              "repetition_penalty": 1.25, "eos_token_id": [3, 5, 8]})");
  const Metadata keys = Gguf(local_model(folder_)).metadata();
  EXPECT_EQ(keys.real("general.sampling.temp"), 0.5);
  EXPECT_EQ(keys.integer("general.sampling.top_k"), 20);
  EXPECT_EQ(keys.real("general.sampling.top_p"), 1);
  EXPECT_EQ(keys.real("general.sampling.penalty_repeat"), 1.25);
  EXPECT_FALSE(keys.contains("general.sampling.min_p"));
  const Tokenizer tokenizer(keys);
  for (Token token = 0; token < 8; ++token) EXPECT_EQ(tokenizer.ends_generation(token), token >= 3 && token <= 5);

  put(folder_ / "generation_config.json", "{");
  EXPECT_ERROR(local_model(folder_), "generation_config.json is malformed: parse error at line 1");
}

TEST_F(Conversion, RecognisesQwenAndLlamaTokenizers) {
  const auto split_digits_by = [&](const std::string& digits) {
    json steps =
        json::parse(R"([{"type": "Split", "behavior": "Isolated"}, {"type": "ByteLevel", "use_regex": false}])");
    steps[0]["pattern"]["Regex"] = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)" + digits +
                                   R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
    model_.tokenizer["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
  };
  split_digits_by(R"(\p{N})");
  EXPECT_EQ(Gguf(convert()).metadata().string("tokenizer.ggml.pre"), "qwen2");
  split_digits_by(R"(\p{N}{1,2})");
  EXPECT_ERROR(convert(), "pre_tokenizer");
  split_digits_by(R"(\p{N}{1,3})");
  model_.tokenizer["model"]["ignore_merges"] = true;
  model_.tokenizer["post_processor"] =
      json::parse(R"({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}]})");
  const Metadata keys = Gguf(convert()).metadata();
  EXPECT_EQ(keys.string("tokenizer.ggml.pre"), "llama-bpe");
  EXPECT_TRUE(keys.boolean("tokenizer.ggml.add_bos_token", false));
}

TEST_F(Conversion, RopeScaling) {
  model_.config["rope_scaling"] = json::parse(R"({"rope_type": "llama3", "factor": 8})");
  std::vector<float> divisors(8);
  decode_row(TensorType::F32, Gguf(convert()).tensor("rope_freqs.weight").bytes.data(), divisors);
  // Pair 4 turns 8192 / (2 pi sqrt(500000)) = 1.84385 times, and so keeps 0.28128 of its speed.
  EXPECT_THAT(divisors, ElementsAre(1, 1, 1, 1, ::testing::FloatNear(2.6945f, 1e-4f), 8, 8, 8));

  model_.config["rope_scaling"] = nullptr;
  model_.config["rope_parameters"] =
      json::parse(R"({"rope_type": "yarn", "factor": 4, "rope_theta": 1000, "original_max_position_embeddings": 128})");
  const Metadata keys = Gguf(convert()).metadata();
  EXPECT_EQ(keys.real("llama.rope.freq_base"), 1000);
  EXPECT_EQ(keys.string("llama.rope.scaling.type"), "yarn");
  EXPECT_EQ(keys.real("llama.rope.scaling.factor"), 4);
  EXPECT_EQ(keys.integer("llama.rope.scaling.original_context_length"), 128);
}

TEST_F(Conversion, HappensOnceAndAgainAfterAChange) {
  const fs::path first = convert();
  EXPECT_TRUE(first.string().starts_with((temp_ / "cache/lockstep").string()));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), std::ssize(model_.files()));
  write_file(first, "kept");
  EXPECT_EQ(read_file(local_model(folder_ / "model.safetensors")), "kept");
  EXPECT_EQ(local_model(first), first);

  put(folder_ / "chat_template.jinja", "new");
  EXPECT_EQ(Gguf(local_model(folder_)).metadata().string("tokenizer.chat_template"), "new");
  EXPECT_FALSE(fs::exists(first));
}

TEST_F(Conversion, RefusesWhatItCannotExpressByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"architectures": ["GemmaForCausalLM"]})", "GemmaForCausalLM"},
      {R"({"quantization_config": {}})", "quantization_config"},
      {R"({"rope_scaling": {"type": "longrope"}})", "longrope"},
      {R"({"use_sliding_window": true})", "use_sliding_window"},
      {R"({"num_attention_heads": 0})", "num_attention_heads"},
      {R"({"vocab_size": 1000000000000})", "vocab_size"},
      {R"({"vocab_size": 4})", "has id 4"},
      {R"({"architectures": 3})", "config.json is malformed"},
      {R"({"tie_word_embeddings": false})", "lack the tensor lm_head.weight"},
      {R"({"intermediate_size": 64})", "gate_proj.weight has shape"}};
  for (const auto& [change, message] : cases) {
    model_ = TinyCheckpoint();
    model_.config.update(json::parse(change));
    EXPECT_ERROR(convert(), message);
  }
  model_ = TinyCheckpoint();
  model_.shapes["model.extra"] = {4};
  EXPECT_ERROR(convert(), "model.extra");
  model_.tokenizer["model"]["byte_fallback"] = true;
  EXPECT_ERROR(convert(), "SentencePiece");
}

TEST_F(Conversion, RefusesDamagedFolders) {
  save();
  std::string weights = read_file(folder_ / "model.safetensors");
  put(folder_ / "model.safetensors", weights.replace(weights.size() - 2, 2, "\xff\xff"));
  EXPECT_ERROR(local_model(folder_), "model.norm.weight has a value that is not a number");
  put(folder_ / "model.safetensors.index.json", R"({"weight_map": {"x": "../other.safetensors"}})");
  EXPECT_ERROR(local_model(folder_), "unsafe file name");
  put(folder_ / "model.safetensors.index.json", std::string(100000, '['));
  EXPECT_ERROR(local_model(folder_), "nested");
  EXPECT_ERROR(local_model(temp_.path()), "has no config.json");
  put(temp_ / "m-Q8_0.gguf", "");
  EXPECT_ERROR(local_model(temp_.path()), "such as " + (temp_ / "m-Q8_0.gguf").string());
}

TEST_F(Conversion, SafetensorsSizesAndOffsetsAreChecked) {
  const fs::path path = temp_ / "bad.safetensors";
  const std::pair<const char*, const char*> cases[] = {
      {R"("dtype": "I8", "shape": [4], "data_offsets": [4, 8])", "type I8"},
      {R"("dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [4, 4])", "does not fit"},
      {R"("dtype": "F32", "shape": [-1], "data_offsets": [4, 8])", "does not fit"},
      {R"("dtype": "F32", "shape": [1, 1, 1, 1, 1], "data_offsets": [4, 8])", "four dimensions"},
      {R"("dtype": "F32", "shape": [1], "data_offsets": [16, 20])", "outside the file"},
      {R"("dtype": "F32", "shape": [1], "data_offsets": [8, 4])", "needs 4"},
      {R"("dtype": "F32", "shape": [1], "data_offsets": [2, 6])", "overlap"},
      {R"("dtype": "F32")", "malformed"}};
  for (const auto& [entry, message] : cases) {
    const std::string header = R"({"a": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}, "b": {)";
    put(path, safetensors_bytes(header + entry + "}}", std::string(16, '\0')));
    EXPECT_ERROR(Safetensors{path}, message);
  }
  put(path, "version https://git-lfs.github.com/spec/v1");
  EXPECT_ERROR(Safetensors{path}, "not a whole safetensors file");
  put(path, "abc");
  EXPECT_ERROR(Safetensors{path}, "too short");
}

}  // namespace
}  // namespace lockstep::test
