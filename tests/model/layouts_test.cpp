// Other ways in which files hold the same weights, made by rewriting goldens.

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "variant.h"

namespace lockstep::test {
namespace {

// The sizes of deepseek2-legacy and deepseek2-v3.
constexpr int kBlocks = 3;
constexpr int64_t kHeads = 4;
constexpr int64_t kLatent = 64;
constexpr int64_t kPlain = 32;
constexpr int64_t kValue = 48;

TEST(Layouts, AllThreeAttentionTensors) {
  Variant model("deepseek2-legacy");
  for (int layer = 0; layer < kBlocks; ++layer) {
    const std::vector<float> both = model.tensor(in_block(layer, "attn_kv_b.weight")).floats();
    std::vector<float> keys;
    std::vector<float> values;
    for (int64_t head = 0; head < kHeads; ++head) {
      const float* own = &both[head * (kPlain + kValue) * kLatent];
      for (int64_t i = 0; i < kLatent * kPlain; ++i) keys.push_back(own[i % kPlain * kLatent + i / kPlain]);
      values.insert(values.end(), own + kPlain * kLatent, own + (kPlain + kValue) * kLatent);
    }
    model.set_floats(in_block(layer, "attn_k_b.weight"), TensorType::F16, {kPlain, kHeads * kLatent}, keys);
    model.set_floats(in_block(layer, "attn_v_b.weight"), TensorType::F16, {kLatent, kHeads * kValue}, values);
    model.scale(in_block(layer, "attn_kv_b.weight"), 0);  // shows that the other two are used
  }
  EXPECT_LT(model.error(), 1e-10);
}

TEST(Layouts, HeadMatricesInTwoDimensionsOrThree) {
  Variant model("deepseek2-v3");
  const std::vector<float> in_three = model.logits();
  for (int layer = 0; layer < kBlocks; ++layer) {
    for (const char* name : {"attn_k_b.weight", "attn_v_b.weight"}) {
      std::vector<int64_t>& shape = model.tensor(in_block(layer, name)).shape;
      shape = {shape[0], shape[1] * shape.at(2)};
    }
  }
  EXPECT_TRUE(same_bits(model.logits(), in_three));
}

TEST(Layouts, GroupedOutputMatricesInThreeDimensions) {
  Variant model("deepseek41");
  model.golden.tokens.resize(20);
  const std::vector<float> in_two = model.logits();
  model.tensor("blk.3.attn_output_a.weight").shape = {128, 32, 2};
  EXPECT_TRUE(same_bits(model.logits(), in_two));
}

TEST(Layouts, AQuantisedOldAttentionTensor) {
  Variant model("deepseek2-legacy");
  for (int layer = 0; layer < kBlocks; ++layer) model.convert(in_block(layer, "attn_kv_b.weight"), TensorType::Q4_0);
  const std::vector<float> quantised = model.logits();
  for (int layer = 0; layer < kBlocks; ++layer) model.convert(in_block(layer, "attn_kv_b.weight"), TensorType::F32);
  const std::vector<float> decoded = model.logits();
  // Only activations are rounded. Quantising the transposed keys again would cost as much as the first time.
  EXPECT_LT(normalised_error(quantised, decoded), normalised_error(decoded, model.golden.logits) / 10);
}

TEST(Layouts, SplitSets) {
  const Variant model("deepseek2-v3");
  const auto parts = model.write_split(model.folder / "split", 5);
  EXPECT_TRUE(same_bits(LoadedModel(parts[0], kF32Cache).logits(model.golden.tokens), model.logits()));
}

TEST(Layouts, TiedOutput) {
  for (const char* name : {"deepseek2-v3", "llama"}) {
    Variant model(name);
    model.tensor("output.weight").bytes = model.tensor("token_embd.weight").bytes;
    const std::vector<float> copied = model.logits();
    model.erase("output.weight");
    EXPECT_TRUE(same_bits(model.logits(), copied)) << name;
  }
}

TEST(Layouts, FusedQueriesKeysAndValues) {
  Variant model("qwen2");
  const std::vector<float> apart = model.logits();
  for (int layer = 0; layer < kBlocks; ++layer) {
    for (const std::string ending : {".weight", ".bias"}) {
      OwnedTensor fused = model.tensor(in_block(layer, "attn_q" + ending));
      model.erase(fused.name);
      fused.name = in_block(layer, "attn_qkv" + ending);
      for (const char* name : {"attn_k", "attn_v"}) {
        const OwnedTensor part = model.tensor(in_block(layer, name + ending));
        fused.bytes.append_range(part.bytes);
        fused.shape.back() += part.shape.back();
        model.erase(part.name);
      }
      model.set(fused);
    }
  }
  EXPECT_TRUE(same_bits(model.logits(), apart));
}

TEST(Layouts, DraftBlocksThatAreAnnouncedButAbsent) {
  Variant v32("deepseek32");
  std::erase_if(v32.tensors, [](const OwnedTensor& tensor) { return tensor.name.starts_with("blk.3."); });
  EXPECT_LT(v32.error(), 1e-10);

  Variant v4("deepseek4");
  v4.metadata.set_integer(v4.key("nextn_predict_layers"), 1);
  EXPECT_EQ(LoadedModel(v4.written()).model.layers(), 4);
  v4.metadata.set_integer(v4.key("block_count"), 5);
  v4.set_floats("blk.4.nextn.eh_proj.weight", TensorType::F32, {128, 64}, std::vector<float>(128 * 64));
  EXPECT_EQ(LoadedModel(v4.written()).model.layers(), 4);
}

TEST(Layouts, OneSwigluLimitForAllLayers) {
  Variant model("deepseek41");
  model.metadata.set_real(model.key("swiglu_clamp_exp"), 2);
  model.metadata.erase(model.key("swiglu_clamp_shexp"));
  EXPECT_LT(largest_error(model.logits(), model.golden.logits), 2e-4);
}

constexpr double kScalingFactor = 4;

void set_scaling(Variant& model, const char* type) {
  model.metadata.set_string(model.key("rope.scaling.type"), type);
  model.metadata.set_real(model.key("rope.scaling.factor"), kScalingFactor);
}

TEST(RotaryScaling, LinearDividesEveryFrequency) {
  Variant divided("llama");
  divided.scale("rope_freqs.weight", kScalingFactor);
  Variant model("llama");
  set_scaling(model, "linear");
  EXPECT_LT(normalised_error(model.logits(), divided.logits()), 1e-9);
}

TEST(RotaryScaling, YarnBlendsBetweenItsTwoTurnCountsAndEnlargesQueriesAndKeys) {
  constexpr int kTrained = 4096;
  constexpr int kLow = 2;
  constexpr int kHigh = 5;
  Variant expected("llama");
  std::vector<float> divisors = expected.tensor("rope_freqs.weight").floats();
  const int pairs = static_cast<int>(divisors.size());
  for (int pair = 0; pair < pairs; ++pair) {
    const double ramp = std::clamp(pair - kLow, 0, kHigh - kLow) / double{kHigh - kLow};
    divisors[pair] = static_cast<float>(divisors[pair] / (1 - ramp + ramp / kScalingFactor));
  }
  expected.set_floats("rope_freqs.weight", TensorType::F32, {pairs}, divisors);
  const auto magnitude = static_cast<float>(1 + 0.1 * std::log(kScalingFactor));
  for (int layer = 0; layer < kBlocks; ++layer) expected.scale(in_block(layer, "attn_q.weight"), magnitude * magnitude);

  Variant model("llama");
  set_scaling(model, "yarn");
  const auto turns_of = [&](double pair) {
    return kTrained * std::pow(model.metadata.real(model.key("rope.freq_base")), -pair / pairs) /
           (2 * std::numbers::pi);
  };
  model.metadata.set_integer(model.key("rope.scaling.original_context_length"), kTrained);
  model.metadata.set_real(model.key("rope.scaling.yarn_beta_fast"), turns_of(kLow + 0.5));
  model.metadata.set_real(model.key("rope.scaling.yarn_beta_slow"), turns_of(kHigh - 0.5));
  EXPECT_LT(normalised_error(model.logits(), expected.logits()), 1e-9);
}

TEST(RotaryScaling, NeedsItsTypeInADeepSeekFile) {
  Variant model("deepseek2-v3");
  model.metadata.set_string(model.key("rope.scaling.type"), "none");
  const std::vector<float> unscaled = model.logits();
  model.metadata.erase(model.key("rope.scaling.type"));
  EXPECT_TRUE(same_bits(model.logits(), unscaled));
}

TEST(Layouts, ExpertsInALlamaFile) {
  Variant qwen("qwen3moe");
  Variant mixtral("qwen3moe");
  mixtral.metadata.set_string("general.architecture", "llama");
  for (const auto& [key, value] : qwen.metadata.entries()) {
    if (key.starts_with("qwen3moe.")) mixtral.metadata.set("llama" + key.substr(key.find('.')), value);
  }
  mixtral.metadata.set_integer("llama.feed_forward_length",
                               qwen.metadata.integer("qwen3moe.expert_feed_forward_length"));
  mixtral.metadata.erase("llama.expert_feed_forward_length");
  // The two pair their rotary columns differently, which position 0 does not show.
  qwen.golden.tokens.resize(1);
  mixtral.golden.tokens.resize(1);
  EXPECT_TRUE(same_bits(mixtral.logits(), qwen.logits()));
}

// The first group has the best expert, and the second the best two.
std::vector<int32_t> experts_of_the_best_group(bool with_bias) {
  const auto placement = host_placement();
  Device& device = placement->device(0);
  const Scratch::Scope scope(device.scratch());
  const auto uploaded = [&](const std::vector<float>& values) {
    const View view = device.scratch().view(1, 1, std::ssize(values));
    device.upload(values.data(), view.data, 4 * view.width);
    return view;
  };
  const float* bias = with_bias ? uploaded({0, 0, 0, 0, 0, 0}).data : nullptr;
  const IndexView chosen = device.scratch().view(1, 1, 2).bits_as<int32_t>();
  device.route(uploaded({-5, 3, -4, 2.9f, -5, 2.8f}), {Gating::Softmax, bias, /*groups=*/2, /*groups_used=*/1}, chosen,
               device.scratch().view(1, 1, 2));
  std::vector<int32_t> experts(2);
  device.download(chosen.data, experts.data(), 8);
  return experts;
}

TEST(ExpertGroups, ScoreByTheirBestExpertWithoutABiasAndByTheirBestTwoWithOne) {
  EXPECT_THAT(experts_of_the_best_group(false), testing::ElementsAre(1, 2));
  EXPECT_THAT(experts_of_the_best_group(true), testing::ElementsAre(3, 5));
}

}  // namespace
}  // namespace lockstep::test
