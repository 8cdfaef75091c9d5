#include <random>

#include "support/golden_cases.h"

namespace lockstep::test {
namespace {

class Invariance : public testing::TestWithParam<GoldenAndCache> {};

TEST_P(Invariance, LogitsHaveTheSameBitsForAnyChunkAndThreadCount) {
  const auto [name, type] = GetParam();
  const Golden golden(name);
  const CacheTypes cache{type, type};
  const std::vector<float> expected = LoadedModel(golden.model, cache, host_placement(1)).logits(golden.tokens);

  std::mt19937_64 random(golden.tokens.size() + type_id(type));
  for (const size_t most : {size_t{1}, size_t{20}, golden.tokens.size()}) {
    const auto chunk = static_cast<int64_t>(1 + random() % most);
    const auto threads = static_cast<int>(1 + random() % 5);
    const LoadedModel loaded(golden.model, cache, host_placement(threads));
    EXPECT_TRUE(same_bits(loaded.logits(golden.tokens, chunk), expected))
        << "chunks of " << chunk << " on " << threads << " threads";
  }
}

INSTANTIATE_TEST_SUITE_P(, Invariance, every_golden_and_cache(), golden_and_cache_name);

}  // namespace
}  // namespace lockstep::test
