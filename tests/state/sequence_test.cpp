#include "state/stateful_model.h"
#include "support/errors.h"
#include "support/wrapped_placement.h"

namespace lockstep::test {
namespace {

struct CountingDevice : ForwardingDevice {
  using ForwardingDevice::ForwardingDevice;

  Buffer allocate(int64_t bytes) override {
    ++calls;
    return ForwardingDevice::allocate(bytes);
  }
  void upload(const void* host, void* to, int64_t bytes) override {
    ++calls;
    ForwardingDevice::upload(host, to, bytes);
  }
  void download(const void* from, void* host, int64_t bytes) override {
    ++calls;
    ForwardingDevice::download(from, host, bytes);
  }
  void copy_bytes(const void* from, void* to, int64_t bytes) override {
    ++calls;
    copied += bytes;
    ForwardingDevice::copy_bytes(from, to, bytes);
  }

  int64_t calls = 0;
  int64_t copied = 0;
};

// Adds one token, and returns how many earlier ones were evaluated again.
int64_t replayed_by_next_token(const Engine& engine, Sequence& sequence) {
  const int64_t size = sequence.size();
  int64_t earliest = size;
  const Token token = 5;
  const Request request{&sequence, {&token, 1}};
  engine.evaluate(
      {&request, 1}, [](auto...) {},
      [&](int, int64_t position, int, std::span<const float>) { earliest = std::min(earliest, position); });
  return size - earliest;
}

int64_t page_bytes(const Sequence& sequence, bool of_tails) {
  int64_t bytes = 0;
  for (int i = 0; i < std::ssize(sequence.specs()); ++i) {
    const StreamSpec& spec = sequence.specs()[i];
    if (spec.is_tail() == of_tails) bytes += sequence.stream(i).page_count() * spec.page_size();
  }
  return bytes;
}

TEST(Fork, CopiesNoRowsAndLaterOnlyTheOpenPages) {
  const StatefulModel model(Golden("deepseek4").model, {}, {}, std::make_unique<WrappedPlacement<CountingDevice>>());
  auto& device = dynamic_cast<CountingDevice&>(model.loaded.placement->device(0));
  Sequence original = model.read(259);
  original.snapshot();

  device.calls = device.copied = 0;
  Sequence fork = original;
  EXPECT_EQ(device.calls, 0);

  model.engine.next_logits(fork, StatefulModel::text(1));
  int64_t open_rows = 0;
  for (const StreamSpec& spec : fork.specs()) open_rows += spec.rows_after(259) % kPageRows * spec.row_size();
  EXPECT_GT(device.copied, 0);
  EXPECT_LE(device.copied, open_rows);
}

TEST(Saving, CopiesFromTheDeviceAPageAtATime) {
  const StatefulModel model(Golden("llama").model, {}, {}, std::make_unique<WrappedPlacement<CountingDevice>>());
  auto& device = dynamic_cast<CountingDevice&>(model.loaded.placement->device(0));
  Sequence sequence = model.read(3 * kPageRows);
  device.calls = 0;
  model.store.save(sequence);
  EXPECT_EQ(device.calls, 3 * std::ssize(sequence.specs()));
}

TEST(Memory, FollowsTheTokensHeldAndNotTheContext) {
  for (const int64_t context : {4 * kPageRows, int64_t{1} << 30}) {
    const StatefulModel model(Golden("deepseek32").model, {}, {.context_tokens = context});
    EXPECT_EQ(model.pages.bytes_held(), 0);
    Sequence sequence = model.read(4 * kPageRows);
    int64_t token_bytes = 0;
    for (const StreamSpec& spec : sequence.specs()) token_bytes += spec.row_size();
    EXPECT_EQ(model.pages.bytes_held(), 4 * kPageRows * token_bytes);
    sequence.cut(kPageRows + 1);
    EXPECT_EQ(model.pages.bytes_held(), 2 * kPageRows * token_bytes);
    sequence.cut(0);
    EXPECT_EQ(model.pages.bytes_held(), 0);
  }
}

class Tails : public testing::TestWithParam<const char*> {};

TEST_P(Tails, StayBounded) {
  const StatefulModel model(Golden(GetParam()).model);
  Sequence sequence = model.engine.new_sequence();
  int64_t bound = 0;
  for (const StreamSpec& spec : sequence.specs()) {
    const int64_t rows = spec.group + spec.reach + kRollbackReserve;
    if (spec.is_tail()) bound += (ceil_div(rows, kPageRows) + 1) * spec.page_size();
  }
  for (const int64_t count : {500, 1, 63, 1, 200, 17, 130}) {
    model.engine.next_logits(sequence, StatefulModel::text(count));
    EXPECT_LE(page_bytes(sequence, true), bound);
    EXPECT_EQ(model.pages.bytes_held(), page_bytes(sequence, true) + page_bytes(sequence, false));
  }
}

TEST_P(Tails, OfSnapshotsStayBounded) {
  const StatefulModel model(Golden(GetParam()).model);
  Sequence sequence = model.engine.new_sequence();
  std::vector<int64_t> held;
  for (int turn = 0; turn < 14; ++turn) {
    model.engine.next_logits(sequence, StatefulModel::text(kPageRows));
    sequence.snapshot();
    held.push_back(model.pages.bytes_held() - page_bytes(sequence, false));
  }
  EXPECT_LE(held.back(), 9 * page_bytes(sequence, true) * 3 / 2);
  sequence.cut(kPageRows);
  EXPECT_EQ(replayed_by_next_token(model.engine, sequence), 0) << "the oldest snapshot stays";
}

TEST_P(Tails, AllowAShortRollbackAfterAPromptWithoutReplay) {
  const StatefulModel model(Golden(GetParam()).model);
  const Sequence prompt = model.read(330);
  for (int64_t depth = 1; depth <= kRollbackReserve; ++depth) {
    Sequence sequence = prompt;
    sequence.cut(prompt.size() - depth);
    EXPECT_EQ(replayed_by_next_token(model.engine, sequence), 0) << depth;
  }
}

TEST_P(Tails, AreReplayedFromTheNearestSnapshot) {
  const StatefulModel model(Golden(GetParam()).model);
  Sequence sequence = model.read(200);
  Sequence without = sequence;
  sequence.snapshot();
  for (Sequence* each : {&sequence, &without}) {
    model.engine.next_logits(*each, StatefulModel::text(300, 200));
    each->cut(205);
  }
  EXPECT_EQ(replayed_by_next_token(model.engine, sequence), 5);
  EXPECT_GT(replayed_by_next_token(model.engine, without), 100);
}

TEST_P(Tails, SurviveAFailedStep) {
  const StatefulModel model(Golden(GetParam()).model);
  Sequence sequence = model.read(200);
  const std::vector<Token> tokens = StatefulModel::text(2);
  const Request request{&sequence, tokens};
  EXPECT_ERROR(model.engine.evaluate({&request, 1}, [](auto...) { fail("cancelled"); }), "cancelled");
  EXPECT_EQ(sequence.size(), 200);
  EXPECT_EQ(replayed_by_next_token(model.engine, sequence), 0);
}

INSTANTIATE_TEST_SUITE_P(, Tails, testing::Values("deepseek4", "deepseek41"));

TEST(LongPrompt, LeavesSnapshotsThatBoundTheReplay) {
  const StatefulModel model(Golden("deepseek4").model, {}, {.chunk_tokens = 512});
  Sequence sequence = model.read(2400);
  sequence.cut(2048 + 100);
  EXPECT_LE(replayed_by_next_token(model.engine, sequence), 100);
}

TEST(CutToPrefix, LeavesATokenToEvaluate) {
  const StatefulModel model(Golden("llama").model);
  const Sequence ten = model.read(10);
  const auto kept = [&](const std::vector<Token>& tokens) {
    Sequence sequence = ten;
    const int64_t rest = std::ssize(sequence.cut_to_prefix_of(tokens));
    EXPECT_EQ(sequence.size() + rest, std::ssize(tokens));
    return sequence.size();
  };
  EXPECT_EQ(kept(StatefulModel::text(15)), 10);
  EXPECT_EQ(kept(StatefulModel::text(10)), 9);
  EXPECT_EQ(kept(StatefulModel::text(4)), 3);
  EXPECT_EQ(kept(StatefulModel::text(10, 1)), 0);
}

TEST(Request, ThatIsRefusedChangesNoSequenceOfItsBatch) {
  const StatefulModel model(Golden("llama").model, {}, {.context_tokens = 12});
  Sequence sound = model.read(3);
  Sequence other = model.read(10);
  const auto evaluate = [&](const std::vector<Token>& tokens) {
    const std::array<Request, 2> requests = {{{&sound, std::span(tokens).first(1)}, {&other, tokens}}};
    model.engine.evaluate(requests, [](auto...) {});
  };
  EXPECT_ERROR(evaluate({1, 2, 3}), "13 tokens do not fit the context of 12");
  EXPECT_ERROR(evaluate({1, 288}), "token id 288");
  EXPECT_EQ(sound.size(), 3);
  EXPECT_EQ(other.size(), 10);
}

}  // namespace
}  // namespace lockstep::test
