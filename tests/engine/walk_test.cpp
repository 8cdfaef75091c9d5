#include <gtest/gtest.h>

#include "support/placements.h"
#include "support/state_walk.h"

namespace lockstep::test {
namespace {

struct WalkCase {
  const char* golden;
  TensorType cache;
  int steps;
  int64_t longest;
  std::vector<int64_t> periods;  // the model's windows, groups and n-grams; a cut must fall at each offset of each
  int64_t window = 0;            // and at each depth into this
};

class StateWalk : public testing::TestWithParam<WalkCase> {};

TEST_P(StateWalk, EqualsFreshRuns) {
  const WalkCase& walk = GetParam();
  const WalkReport report = walk_states({
      .model = Golden(walk.golden).model,
      .cache_types = {walk.cache, walk.cache},
      .place = [&](std::mt19937_64& random) -> std::unique_ptr<Placement> {
        const uint64_t draw = random();
        const int threads = 1 + static_cast<int>(draw % 3);
        if (draw % 4 == 0) return host_placement(threads);
        return random_placement(Gguf(Golden(walk.golden).model), draw, threads);
      },
      .seed = static_cast<uint64_t>(walk.steps),
      .steps = walk.steps,
      .longest = walk.longest,
  });

  EXPECT_GT(report.rows_compared, walk.steps);
  for (const char* name : {"append", "cut", "fork", "snapshot", "save", "restore", "remove", "undo", "stop", "move"}) {
    EXPECT_TRUE(report.operations.contains(name)) << name;
  }
  for (const int64_t period : walk.periods) {
    std::set<int64_t> offsets;
    for (const int64_t position : report.cut_positions) offsets.insert(position % period);
    EXPECT_EQ(std::ssize(offsets), period);
  }
  for (int64_t depth = 1; depth <= walk.window; ++depth) EXPECT_TRUE(report.cut_depths.contains(depth)) << depth;
}

INSTANTIATE_TEST_SUITE_P(, StateWalk,
                         testing::Values(WalkCase{"deepseek4", TensorType::F16, 2000, 270, {48, 4, 128, kPageRows}, 48},
                                         WalkCase{"deepseek4", TensorType::Q4_0, 400, 140, {4}},
                                         WalkCase{"deepseek41", TensorType::F16, 2000, 220, {16, 2, 4, kPageRows}, 16},
                                         WalkCase{"deepseek41", TensorType::Q8_0, 400, 100, {16, 2, 4}},
                                         WalkCase{"deepseek32", TensorType::F32, 1000, 140, {kPageRows}},
                                         WalkCase{"deepseek2-q4km", TensorType::Q8_0, 400, 140, {}},
                                         WalkCase{"qwen3moe", TensorType::F16, 400, 140, {}}));

}  // namespace
}  // namespace lockstep::test
