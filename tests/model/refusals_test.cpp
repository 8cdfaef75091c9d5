#include <cmath>
#include <functional>

#include "support/errors.h"
#include "variant.h"

namespace lockstep::test {
namespace {

using Edit = std::function<void(Variant&)>;

void expect_refusal(const std::string& golden, const Edit& edit, const std::string& message) {
  Variant model(golden);
  edit(model);
  const std::filesystem::path path = model.written();
  EXPECT_ERROR(LoadedModel loaded(path), message);
}

Edit with_key(const char* name, int64_t value) {
  return [=](Variant& model) { model.metadata.set_integer(model.key(name), value, ValueType::I64); };
}
Edit with_list(const char* name, const std::vector<int64_t>& values) {
  return [=](Variant& model) { model.set_integers(name, values); };
}
Edit with_item(const char* name, size_t index, int64_t value) {
  return [=](Variant& model) { model.set_item(name, index, value); };
}
Edit without_key(const char* name) {
  return [=](Variant& model) { model.metadata.erase(model.key(name)); };
}
Edit without_tensor(const char* name) {
  return [=](Variant& model) { model.erase(name); };
}

TEST(Refusal, OfAnUnknownArchitecture) {
  const auto rename = [](Variant& model) { model.metadata.set_string("general.architecture", "mamba"); };
  expect_refusal("llama", rename, "\"mamba\" is not supported (supported: deepseek2, deepseek32, deepseek4,");
}

TEST(Refusal, OfAMissingTensor) {
  for (const auto& [golden, tensor] : {std::pair{"llama", "blk.2.attn_k.weight"},
                                       {"deepseek2-v3", "blk.1.attn_v_b.weight"},
                                       {"deepseek32", "blk.0.indexer.k_norm.bias"},
                                       {"deepseek4", "blk.2.exp_probs_b.bias"},
                                       {"deepseek4", "output_hc_fn.weight"},
                                       {"deepseek41", "per_layer_token_embd.weight"}}) {
    expect_refusal(golden, without_tensor(tensor), tensor);
  }
}

TEST(Refusal, OfAWrongShape) {
  const auto transpose = [](Variant& model) { model.tensor("blk.1.attn_q_a.weight").shape = {96, 128}; };
  expect_refusal("deepseek2-v3", transpose,
                 "blk.1.attn_q_a.weight has the shape [96, 128], where the metadata calls for [128, 96]");
  expect_refusal("llama", with_key("embedding_length", 64), "token_embd.weight has the shape [128, 288]");
}

TEST(Refusal, OfAMatrixTypeWithoutAKernel) {
  const auto relabel = [](Variant& model) { model.tensor("blk.0.ffn_up.weight").type = TensorType::I16; };
  expect_refusal("llama", relabel, "blk.0.ffn_up.weight has the type I16, for which there is no matrix kernel");
}

TEST(Refusal, OfAFileWithOnlyTheDraftBlock) {
  const auto keep_draft = [](Variant& model) {
    model.metadata.set_integer(model.key("nextn_predict_layers"), 1);
    std::erase_if(model.tensors, [](const OwnedTensor& tensor) {
      return tensor.name.starts_with("blk.") && !tensor.name.starts_with("blk.3.");
    });
  };
  for (const char* golden : {"deepseek32", "deepseek4"}) expect_refusal(golden, keep_draft, "only draft blocks");
}

TEST(Refusal, OfAnIndexerThatDoesNotFit) {
  expect_refusal("deepseek32", with_key("attention.indexer.key_length", 16), "key_length is 16, and must be from 32");
  expect_refusal("deepseek32", with_key("attention.indexer.top_k", 0), "top_k is 0");
}

TEST(Refusal, OfV4Settings) {
  const auto refused = [](const Edit& edit, const char* message) { expect_refusal("deepseek4", edit, message); };
  refused(with_item("attention.compress_ratios", 1, 2), "compress_ratios is 2 for layer 1, and must be 0, 4 or 128");
  refused(with_list("attention.compress_ratios", {0, 4}), "has 2 values for 4 layers");
  refused(with_key("expert_gating_func", 2), "expert_gating_func must be 4");
  refused(with_list("swiglu_clamp_exp", {10, 10}), "swiglu_clamp_exp must have one value, or one for each layer");
  refused(with_key("attention.value_length", 64), "value_length must equal the key length");
  refused(with_key("attention.head_count_kv", 4), "head_count_kv must be 1");
  refused(with_key("attention.output_group_count", 3), "output_group_count must divide");
  refused(with_key("hyper_connection.count", 9), "hyper_connection.count is 9");
  refused(without_key("attention.compress_rope_freq_base"), "compress_rope_freq_base is missing");
}

TEST(Refusal, OfABadHashTable) {
  constexpr const char* kRoutes = "blk.1.ffn_gate_tid2eid.weight";
  for (const int32_t expert : {-1, 16}) {
    const auto misroute = [=](Variant& model) { store_unaligned(&model.tensor(kRoutes).bytes[4 * 6 * 7], expert); };
    expect_refusal("deepseek4", misroute, "sends token 7 to expert " + std::to_string(expert) + ", but there are 16");
  }
  const auto relabel = [](Variant& model) { model.tensor(kRoutes).type = TensorType::F32; };
  expect_refusal("deepseek4", relabel, "where I32 is expected");
}

// The golden has the ratios 0 0 2 2 2 1 1 1 1, rows written by 2, 4 and 5, and selections made by these and by 7.
TEST(Refusal, OfV41LayerRoles) {
  const auto refused = [](const Edit& edit, const char* message) { expect_refusal("deepseek41", edit, message); };
  constexpr const char* kWriters = "attention.kv_source_layers";
  constexpr const char* kSelectors = "attention.indexer.source_layers";
  constexpr const char* kPicker = "attention.indexer.candidate_source_layer";
  refused(with_item("attention.compress_ratios", 3, 4), "is 4 for layer 3, and must be 0, 1 or 2");
  refused(with_list(kWriters, {1, 2, 4, 5}), "names layer 1, which has no compression ratio");
  refused(with_list(kWriters, {2, 4, 9}), "names layer 9, but there are 9 layers");
  refused(with_list(kWriters, {4, 2, 5}), "must list its layers in ascending order");
  refused(with_list(kWriters, {4, 5}), "kv_source_layers gives layer 2 no source");
  refused(with_list(kWriters, {2, 4}), "kv_source_layers gives layer 5 no source with its compression ratio of 1");
  refused(with_list(kSelectors, {2, 4, 7}), "indexer.source_layers gives layer 5 no source");
  refused(with_list(kSelectors, {2, 5, 7}), "lacks layer 4, which writes compressed rows");
  refused(with_key(kPicker, 6), "must be one of the indexer's source layers");
  refused(with_key(kPicker, 4), "picks candidates for layer 5, which has another compression ratio");
  refused(with_key("attention.indexer.candidate_top_k_blocks", 3), "may hold only 9 rows, fewer than the 12");
  refused(with_key("hash_layer_count", 1), "hash_layer_count must be 0");
}

TEST(Refusal, OfBadEngramConstants) {
  const auto refused = [](const Edit& edit, const char* message) { expect_refusal("deepseek41", edit, message); };
  refused(with_list("ple.layer_multipliers", {1, 3}), "layer_multipliers has 2 values, where 8 are expected");
  refused(with_list("ple.head_vocab_sizes", {101}), "head_vocab_sizes has 1 values, where 12 are expected");
  refused(with_list("ple.head_offsets", {0}), "head_offsets has 1 values, where 12 are expected");
  refused(with_item("ple.head_vocab_sizes", 3, 1), "head_vocab_sizes must all be at least 2");
  refused(with_item("ple.head_offsets", 11, 1368), "puts 157 rows at row 1368, outside the 1524 rows");
  refused(with_item("ple.head_offsets", 0, -1), "outside the 1524 rows");
  refused(with_item("ple.head_vocab_sizes", 1, INT64_MAX), "outside the 1524 rows");
  refused(with_key("ple.ngram_size", 1), "ngram_size is 1");
  refused(with_list("engram.token_map", {0, 1, 2}), "token_map has 3 values, where 288 are expected");
  refused(with_item("engram.token_map", 5, -2), "token_map maps token 5 to -2");
  refused(with_item("engram.token_map", 5, 288), "token_map maps token 5 to 288");
  refused(with_item("engram.token_map", 2, -1), "pad_token_id names a token that the token map leaves out");
  refused(with_key("engram.pad_token_id", 288), "pad_token_id is 288");
  refused(without_key("ple.layers"), "ple.layers is missing, though the file has Engram tensors");
}

TEST(Refusal, OfOtherV41DialectsByName) {
  for (const auto& [marker, dialect] : {std::pair{"engram.layer_ids", "ik_llama.cpp"},
                                        {"engram.file", "Strata"},
                                        {"engram.layers", "Maya"},
                                        {"engram.encoding", "ds4"},
                                        {"config", "ds4"}}) {
    const auto mark = [key = marker](Variant& model) {
      for (const char* absent : {"ple.layers", "block_count"}) model.metadata.erase(model.key(absent));
      model.metadata.set_string(model.key(key), "");
    };
    expect_refusal("deepseek41", mark, std::string(dialect) + " (it has deepseek41." + marker);
  }
  const auto rename = [](Variant& model) {
    model.metadata.erase(model.key("ple.layers"));
    model.tensor("blk.4.engram_kv.weight").name = "blk.4.engram_wkv.weight";
  };
  expect_refusal("deepseek41", rename, "ik_llama.cpp (it has blk.4.engram_wkv.weight)");
}

TEST(Refusal, OfCountsThatLeaveWeightsOut) {
  for (const char* golden : {"llama", "deepseek2-v3", "deepseek4"}) {
    expect_refusal(golden, with_key("block_count", 2), "block_count is 2, but the file holds more blocks");
  }
  for (const char* golden : {"deepseek2-v3", "deepseek41"}) {
    expect_refusal(golden, with_key("expert_shared_count", 0), "expert_shared_count leaves out the shared experts");
  }
}

TEST(Refusal, OfSettingsThatWouldChangeTheLogits) {
  const auto with_real = [](const char* name) -> Edit {
    return [=](Variant& model) { model.metadata.set_real(model.key(name), 1.25); };
  };
  const auto see_ahead = [](Variant& model) { model.metadata.set_boolean(model.key("attention.causal"), false); };
  for (const char* golden : {"qwen3moe", "deepseek2-v3", "deepseek4"}) {
    expect_refusal(golden, with_real("rope.scaling.attn_factor"), "attn_factor asks for a scale on the rotation");
    expect_refusal(golden, with_real("attention.temperature_scale"), "temperature_scale asks for a query scale");
    expect_refusal(golden, see_ahead, "attention.causal is false");
  }
  for (const char* golden : {"qwen3moe", "deepseek4"}) {
    expect_refusal(golden, with_key("expert_group_count", 2), "expert_group_count asks for groups of experts");
  }
}

TEST(Refusal, OfATensorThatThePassWouldLeaveOut) {
  const auto with_tensor = [](const char* name) -> Edit {
    return [=](Variant& model) { model.set_floats(name, TensorType::F32, {1}, std::array{2.0f}); };
  };
  for (const auto& [golden, name] : {std::pair{"llama", "blk.2.attn_q.scale"},
                                     {"qwen2", "output_norm.bias"},
                                     {"qwen3moe", "blk.0.ffn_up_exps.bias"},
                                     {"deepseek2-v3", "rope_freqs.weight"}}) {
    expect_refusal(golden, with_tensor(name), std::string(name) + " has no place in the architecture");
  }
  Variant model("deepseek41");
  for (const char* harmless : {"blk.3.exp_probs_b_vl.bias", "v.patch_embd.weight"}) with_tensor(harmless)(model);
  EXPECT_NO_THROW(LoadedModel{model.written()});
}

TEST(NonFiniteWeight, ThatOnlyRanksIsRefusedByName) {
  for (const auto& [golden, name] : {std::pair{"deepseek2-v3", "blk.1.ffn_gate_inp.weight"},
                                     {"deepseek2-v3", "blk.2.exp_probs_b.bias"},
                                     {"deepseek32", "blk.0.indexer.attn_q_b.weight"},
                                     {"deepseek32", "blk.2.indexer.k_norm.bias"},
                                     {"deepseek4", "blk.1.indexer.proj.weight"},
                                     {"deepseek4", "blk.1.indexer_compressor_ape.weight"},
                                     {"deepseek41", "blk.2.indexer.attn_k.weight"}}) {
    for (const float value : {NAN, -INFINITY}) {
      const auto damage = [value, tensor = name](Variant& model) {
        std::vector<float> values = model.tensor(tensor).floats();
        values.back() = value;
        model.set_floats(tensor, TensorType::F16, model.tensor(tensor).shape, values);
      };
      expect_refusal(golden, damage, std::string(name) + " has a value that is not finite");
    }
  }
}

TEST(NonFiniteWeight, IsAnErrorThatNamesItsLayer) {
  for (const auto& [golden, name] : {std::pair{"llama", "ffn_up.weight"},
                                     {"deepseek2-v3", "attn_kv_a_mqa.weight"},
                                     {"deepseek32", "attn_output.weight"},
                                     {"deepseek4", "attn_compressor_gate.weight"},
                                     {"deepseek4", "hc_ffn_fn.weight"},
                                     {"deepseek41", "engram_kv.weight"},
                                     {"deepseek41", "attn_sinks.weight"}}) {
    SCOPED_TRACE(name);
    Variant model(golden);
    model.golden.tokens.resize(8);
    model.scale(in_block(1, name), NAN);
    EXPECT_ERROR(model.logits(), "layer 1 gives a value that is not finite");
  }
}

TEST(IndexKey, ThatOverflowsIsAnErrorThatNamesItsLayer) {
  for (const auto& [golden, layer, name] : {std::tuple{"deepseek32", 1, "indexer.k_norm.weight"},
                                            {"deepseek32", 2, "indexer.k_norm.weight"},
                                            {"deepseek4", 1, "indexer_compressor_norm.weight"},
                                            {"deepseek41", 2, "indexer.k_norm.weight"}}) {
    SCOPED_TRACE(golden);
    Variant model(golden);
    model.scale(in_block(layer, name), 1e6);
    EXPECT_ERROR(model.logits(), "layer " + std::to_string(layer) + " gives a value that is not finite");
  }
}

}  // namespace
}  // namespace lockstep::test
