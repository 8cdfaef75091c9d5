#include <gtest/gtest.h>

#include "backend/reference/reference_device.h"
#include "state/stateful_model.h"
#include "support/files.h"

namespace lockstep::test {
namespace {

// Users keep such files, so every later version must open these. Never write them again.
class StateFixture : public testing::TestWithParam<std::string> {
 protected:
  void expect_golden_continuation(std::unique_ptr<Placement> placement) const {
    constexpr int64_t kRows = 20;
    const Golden golden(GetParam());
    const StatefulModel model(golden.model, {}, {}, std::move(placement));
    Sequence sequence = model.store.restore(test_data("fixtures") / (GetParam() + ".state"));
    const int64_t held = sequence.size();
    ASSERT_GE(held, 30);
    ASSERT_TRUE(std::ranges::equal(sequence.tokens(), std::span(golden.tokens).first(held)));

    std::vector<float> logits;
    const Request request{&sequence, std::span(golden.tokens).subspan(held, kRows), kRows};
    model.engine.evaluate(
        {&request, 1}, [&](int, int64_t, auto row) { logits.append_range(row); },
        [&](int, int64_t position, int, auto) { EXPECT_GE(position, held) << "the file's rows were not used"; });
    const std::span expected = std::span(golden.logits).subspan(held * logits.size() / kRows, logits.size());
    EXPECT_LT(normalised_error(logits, expected), 1e-4);
    EXPECT_LT(largest_error(logits, expected), 0.05);
  }
};

TEST_P(StateFixture, ContinuesAsTheGolden) { expect_golden_continuation(host_placement()); }

TEST_P(StateFixture, ContinuesOnTheReferenceDevice) { expect_golden_continuation(place_on(make_reference_device())); }

INSTANTIATE_TEST_SUITE_P(, StateFixture,
                         testing::Values("llama", "qwen3moe", "deepseek2-v3", "deepseek32", "deepseek4", "deepseek41"));

}  // namespace
}  // namespace lockstep::test
