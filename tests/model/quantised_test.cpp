#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backend/reference/reference_device.h"
#include "support/npy.h"
#include "variant.h"

namespace lockstep::test {
namespace {

// The expected logits come from tests/reference/quantised_logits.py, which converts the same tensors.
double median_error_when_quantised(const std::string& name, TensorType expert_type, const std::string& expected_file) {
  Variant model(name);
  if (name == "deepseek41") {
    // This golden keeps 12 rows at margins that 8-bit activations cross for most tokens: rounding them in the NumPy
    // reference itself gives a median of 2e-2 to 3e-2. With the released settings its tokens keep all their rows.
    model.metadata.set_integer(model.key("attention.indexer.top_k"), 512);
    model.metadata.set_integer(model.key("attention.indexer.candidate_top_k_blocks"), 2048);
  }
  for (OwnedTensor& tensor : model.tensors) {
    if (tensor.type != TensorType::F16 || tensor.name.ends_with("ffn_gate_inp.weight")) continue;
    const TensorType type = tensor.name.ends_with("_exps.weight") ? expert_type : TensorType::Q8_0;
    tensor.bytes = encode_floats(type, tensor.floats());
    tensor.type = type;
  }
  const std::vector<float> got = model.logits({});
  const NpyArray expected = read_npy(model.golden.model.parent_path() / expected_file);
  EXPECT_EQ(got.size(), expected.values.size());
  const int64_t width = expected.shape[1];
  std::vector<double> errors(expected.shape[0]);
  for (int64_t position = 0; position < std::ssize(errors); ++position) {
    errors[position] = normalised_error(std::span(got).subspan(position * width, width),
                                        std::span(expected.values).subspan(position * width, width));
  }
  std::ranges::sort(errors);
  const double median = errors[errors.size() / 2];
  testing::Test::RecordProperty("median_error", testing::PrintToString(median));
  return median;
}

// The median, since rounding the activations flips a few choices of rows and experts.
class Quantised : public testing::TestWithParam<const char*> {};

TEST_P(Quantised, AgreesWithNumPyInQ80) {
  EXPECT_LT(median_error_when_quantised(GetParam(), TensorType::Q8_0, "logits_q8_0.npy"), 2e-3);
}

TEST_P(Quantised, AgreesWithNumPyWithMxfp4Experts) {
  EXPECT_LT(median_error_when_quantised(GetParam(), TensorType::MXFP4, "logits_mxfp4.npy"), 2e-3);
}

INSTANTIATE_TEST_SUITE_P(, Quantised, testing::Values("deepseek4", "deepseek41"));

// One such activation is past the largest 16-bit float already, and a block's 32 sum to far more.
constexpr float kHuge = 65536;

TEST(HugeActivations, LeaveFloatProductsAsTheyWere) {
  Variant model("deepseek2-legacy");
  for (int layer = 0; layer < 3; ++layer) {
    model.scale(in_block(layer, "ffn_norm.weight"), kHuge);
    for (const std::string matrix :
         {"gate", "down", "gate_inp", "gate_exps", "down_exps", "gate_shexp", "down_shexp"}) {
      const std::string name = in_block(layer, "ffn_" + matrix + ".weight");
      if (model.contains(name)) model.scale(name, 1 / kHuge);
    }
  }
  EXPECT_LT(model.error(), 1e-10);
}

TEST(HugeActivations, ScaleAProductWithBlockMinimumsExactly) {
  Variant model("deepseek2-q4km");
  model.golden.tokens.resize(20);
  ASSERT_EQ(model.tensor("token_embd.weight").type, TensorType::Q4_K);
  model.erase("output.weight");
  std::vector<float> expected = model.logits();
  for (float& logit : expected) logit *= kHuge;
  model.scale("output_norm.weight", kHuge);
  EXPECT_TRUE(same_bits(model.logits(), expected));
}

TEST(HugeActivations, PassThroughQuantisedExperts) {
  Variant model("deepseek2-q4km");
  model.golden.tokens.resize(20);
  const int64_t last = model.metadata.integer(model.key("block_count")) - 1;
  model.scale(in_block(last, "ffn_norm.weight"), kHuge);
  model.scale(in_block(last, "ffn_gate_inp.weight"), 1 / kHuge);
  const LoadedModel reference(model.written(), kF32Cache, place_on(make_reference_device()));
  const std::vector<float> expected = reference.logits(model.golden.tokens);
  EXPECT_LT(normalised_error(model.logits(), expected), 2e-3);
}

}  // namespace
}  // namespace lockstep::test
