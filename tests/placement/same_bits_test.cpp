// Every placement over sim devices gives the bits of the CPU alone.

#include <gtest/gtest.h>

#include "support/golden_cases.h"
#include "support/placements.h"

namespace lockstep::test {
namespace {

// A prompt in two chunks, some decoded tokens, a cut, and then a fork that shares a batch with its origin.
std::vector<float> converse(const Gguf& file, Placement& placement, std::span<const Token> tokens) {
  const Model model(file, placement, {});
  const Engine engine(model, {.chunk_tokens = 100});
  std::vector<float> all;
  const auto keep = [&](int, int64_t, std::span<const float> row) { all.append_range(row); };
  Sequence sequence = engine.new_sequence();
  engine.evaluate(std::array{Request{&sequence, tokens.first(140), 50}}, keep);
  for (int position = 140; position < 144; ++position)
    engine.evaluate(std::array{Request{&sequence, tokens.subspan(position, 1)}}, keep);
  Sequence fork = sequence;
  sequence.cut(125);
  engine.evaluate(std::array{Request{&sequence, tokens.first(9)}, Request{&fork, tokens.last(7), 2}}, keep);
  return all;
}

class PlacedGolden : public testing::TestWithParam<const char*> {
 protected:
  Plan plan(int sims, const Constraints& constraints) const {
    return make_plan(file, sim_machine(sims), {{}, 160, 100, 2}, constraints);
  }
  bool has_cpu_bits(Placement& placement) const {
    return same_bits(converse(file, placement, golden.tokens), expected);
  }
  bool has_experts() const { return std::ranges::max(outline.experts, {}, &ModelOutline::Experts::count).count > 0; }

  const Golden golden{GetParam()};
  const Gguf file{golden.model};
  const ModelOutline outline = outline_model(file, {});
  const std::vector<float> expected = converse(file, *host_placement(1), golden.tokens);
};

TEST_P(PlacedGolden, HasTheSameBitsAtEveryLayerCountOnOneToThreeDevices) {
  for (int sims = 1; sims <= 3; ++sims) {
    for (int layers = 0; layers <= outline.layers + 1; ++layers) {
      const Plan planned = plan(sims, {.accelerated_layers = layers});
      EXPECT_EQ(std::ranges::count(planned.layout.layers, Layout::kCpu, &Layout::Layer::device),
                outline.layers + 1 - layers);
      EXPECT_TRUE(has_cpu_bits(*open_plan(planned))) << "-ngl " << layers << " on " << sims;
    }
  }
}

TEST_P(PlacedGolden, HasTheSameBitsWithTheStateOnTheCpu) {
  const Plan planned = plan(2, {.state_on_cpu = true});
  EXPECT_EQ(planned.uses[1].state + planned.uses[2].state, 0);
  EXPECT_TRUE(has_cpu_bits(*open_plan(planned)));
}

TEST_P(PlacedGolden, HasTheSameBitsWithTheExpertsOnTheCpu) {
  for (const Constraints& constraints :
       {Constraints{.expert_cache_bytes = 0}, Constraints{.cpu_expert_layers = INT32_MAX}}) {
    const Plan planned = plan(2, constraints);
    EXPECT_EQ(planned.uses[1].experts + planned.uses[2].experts, 0);
    EXPECT_TRUE(has_cpu_bits(*open_plan(planned)));
  }
}

TEST_P(PlacedGolden, HasTheSameBitsWithACacheTooSmallForOneStep) {
  const int64_t expert_bytes = std::ranges::max(outline.experts, {}, &ModelOutline::Experts::bytes).bytes;
  const int64_t layers = std::ranges::count_if(outline.experts, [](const auto& experts) { return experts.count > 0; });
  const Plan planned = plan(1, {.expert_cache_bytes = (2 + layers) * expert_bytes});
  const auto placement = open_plan(planned, even_division(DivisionOptions().wave_rows));
  EXPECT_TRUE(has_cpu_bits(*placement));
  if (!has_experts()) return;
  EXPECT_EQ(std::ranges::max(planned.layout.layers, {}, &Layout::Layer::slots).slots, 1);
  const ExpertStatistics& statistics = placement->buses().at(1).statistics();
  EXPECT_GT(statistics.cached, 0);
  EXPECT_GT(statistics.uploaded, 0);
  EXPECT_GT(statistics.on_cpu, 0);
}

TEST_P(PlacedGolden, HasTheSameBitsWithTheExpertsOnTheDisk) {
  const int64_t expert_bytes = std::ranges::max(outline.experts, {}, &ModelOutline::Experts::bytes).bytes;
  for (const Plan& planned : {streamed(plan(0, {}), 0), streamed(plan(0, {}), 2),
                              streamed(plan(2, {.expert_cache_bytes = (2 + outline.layers) * expert_bytes}), 1)}) {
    const auto placement = open_plan(planned, even_division());
    EXPECT_TRUE(has_cpu_bits(*placement));
    EXPECT_EQ(placement->streamed_bytes() > 0, has_experts());
  }
}

TEST_P(PlacedGolden, HasTheSameBitsUnderRandomLayouts) {
  for (uint64_t seed = 0; seed < 12; ++seed)
    EXPECT_TRUE(has_cpu_bits(*random_placement(file, seed))) << "seed " << seed;
}

INSTANTIATE_TEST_SUITE_P(, PlacedGolden, testing::ValuesIn(kAllGoldens), golden_name);

TEST(SharedRows, AreMirroredOnEachDeviceThatReadsThemAndFollowACut) {
  const Golden golden("deepseek41");
  const Gguf file(golden.model);
  const auto placement = open_plan(make_plan(file, sim_machine(3), {{}, 256, 256}));
  const Model model(file, *placement, {});
  const Engine engine(model, {});
  Sequence sequence = engine.new_sequence();
  engine.next_logits(sequence, golden.tokens);
  ASSERT_FALSE(sequence.mirrors().empty());
  sequence.cut(70);
  for (const Sequence::Mirror& mirror : sequence.mirrors()) {
    EXPECT_NE(mirror.device, model.streams()[mirror.stream].device);
    EXPECT_EQ(mirror.rows.end(), model.streams()[mirror.stream].rows_after(70));
  }
}

}  // namespace
}  // namespace lockstep::test
