#include <gmock/gmock.h>

#include "base/error.h"
#include "cluster/thread_job.h"
#include "support/errors.h"
#include "support/golden_cases.h"
#include "support/state_walk.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int64_t kGiB = int64_t{1} << 30;

PlanOptions rank_with(int64_t ram, std::vector<std::string> accelerators = {}) {
  return {.threads = 1, .context_tokens = 512, .machine = {std::move(accelerators), ram, kGiB / 4}};
}

std::vector<int> first_layers(const WeightSizes& sizes, const std::vector<int64_t>& memories) {
  std::vector<int> firsts;
  for (const Stage& stage : divide_layers(sizes, memories)) firsts.push_back(stage.first);
  return firsts;
}

TEST(Division, FollowsEachRanksMemory) {
  const WeightSizes even{.layers = std::vector<int64_t>(12, 10), .outside_layers = 20};
  EXPECT_THAT(first_layers(even, {9000, 9000}), ElementsAre(0, 6));
  EXPECT_THAT(first_layers(even, {3000, 6000, 3000}), ElementsAre(0, 3, 9));
  EXPECT_THAT(first_layers(even, {70, 70}), ElementsAre(0, 5));  // rank 0 needs room for the output
  EXPECT_THAT(first_layers(even, {9000, 1, 0}), ElementsAre(0, 10, 11));
  EXPECT_THAT(first_layers({.layers = {1, 1, 1, 30, 30}}, {100, 100}), ElementsAre(0, 4));
  EXPECT_THROW(first_layers({.layers = {1, 1}}, {9, 9, 9}), Error);
}

TEST(Division, CutsAPromptButNotAFewTokens) {
  const auto sizes_of_pieces = [](int64_t first, int64_t end, double pass_cost) {
    const lockstep::Run run{nullptr, nullptr, first, end};
    std::vector<int64_t> sizes;
    for (const Piece& piece : cut_into_pieces({&run, 1}, best_piece_tokens({&run, 1}, 2, pass_cost))) {
      EXPECT_EQ(std::exchange(first, piece.runs[0].end), piece.runs[0].first);
      sizes.push_back(piece.runs[0].end - piece.runs[0].first);
    }
    EXPECT_EQ(first, end);
    return sizes;
  };
  EXPECT_EQ(sizes_of_pieces(0, 2048, 8), std::vector<int64_t>(16, 128));
  EXPECT_EQ(sizes_of_pieces(0, 2048, 128), std::vector<int64_t>(4, 512));
  EXPECT_THAT(sizes_of_pieces(100, 104, 1), ElementsAre(4));
}

TEST(Ranks, PlanOnlyTheirOwnLayers) {
  const Golden golden("deepseek2-lite");
  const DeviceUse alone = rank_with(kGiB).plan(Gguf(golden.model), {}).uses[0];
  ThreadJob job(golden.model, {rank_with(kGiB), rank_with(2 * kGiB)});
  const DeviceUse first = job.plan().uses[0];
  EXPECT_THAT(job.notes, ElementsAre(HasSubstr("rank 0: layers 0-8, "), HasSubstr("rank 1: layers 9-26, ")));
  EXPECT_EQ(first.state * 27, alone.state * 9);
  EXPECT_EQ(first.experts * 26, alone.experts * 8);  // the first layer is dense
}

TEST(Ranks, NameTheOneThatIsShortOfMemory) {
  ThreadJob job(Golden("llama").model, {rank_with(kGiB), rank_with(1 << 20)});
  EXPECT_THAT(job.plan().refusal, testing::StartsWith("rank 1: the model does not fit"));
  job.workers_lack_memory = true;
  EXPECT_ERROR(job.plan(), "rank 1: out of memory");
}

TEST(Ranks, SendTheSameFewBytesForATokenAtAnyDepth) {
  ThreadJob job(Golden("deepseek2-v3").model, {rank_with(kGiB), rank_with(kGiB)});
  const LoadedModel loaded(job.file.path(), {}, job.place());
  const Engine engine(loaded.model, {.context_tokens = 512});
  const int64_t residual_bytes = 4 * job.file.tensor("token_embd.weight").columns();
  Sequence sequence = engine.new_sequence();
  for (const int64_t depth : {130, 450}) {
    engine.next_logits(sequence, std::vector<Token>(depth - sequence.size(), 7));
    job.messages_sent = job.bytes_sent = 0;
    engine.next_logits(sequence, std::vector<Token>(1, 7));
    EXPECT_EQ(job.messages_sent, 3);  // the orders, and the activations there and back
    EXPECT_GT(job.bytes_sent, 2 * residual_bytes);
    EXPECT_LT(job.bytes_sent, 2 * residual_bytes + 256);
  }
}

class WalkOnRanks : public testing::TestWithParam<const char*> {};

// Each move of the walk goes to another number of ranks, with other layers and devices.
TEST_P(WalkOnRanks, EqualsFreshRunsInOneProcess) {
  const Golden golden(GetParam());
  std::deque<ThreadJob> jobs;
  const auto place = [&](std::mt19937_64& random) {
    if (jobs.size() == 2) jobs.pop_front();
    std::vector<PlanOptions> ranks(2 + random() % (GetParam() == std::string("deepseek32") ? 2 : 3));
    for (PlanOptions& rank : ranks) {
      std::vector<std::string> accelerators = {"sim0", "sim1"};
      accelerators.resize(random() % 3);
      rank = rank_with(kGiB * static_cast<int64_t>(1 + random() % 3), accelerators);
      rank.constraints.state_on_cpu = random() % 4 == 0;
    }
    return jobs.emplace_back(golden.model, ranks).place();
  };
  const WalkReport report = walk_states({.model = golden.model, .place = place, .steps = 300, .longest = 150});
  EXPECT_GT(report.rows_compared, 300);
  for (const char* name : {"cut", "fork", "restore", "undo", "move"}) EXPECT_TRUE(report.operations.contains(name));
}

INSTANTIATE_TEST_SUITE_P(, WalkOnRanks, testing::Values("deepseek32", "deepseek4", "deepseek41"), golden_name);

}  // namespace
}  // namespace lockstep::test
