// The architectures that select rows or keep tails give the same bits however their tokens are fed.

#include <gtest/gtest.h>

#include "variant.h"

namespace lockstep::test {
namespace {

struct Evaluation {
  std::vector<std::vector<float>> last_logits;  // by request
  std::vector<int64_t> tokens_in_layer;
};

Evaluation evaluate_counting(const Engine& engine, std::span<const Request> requests) {
  Evaluation result{std::vector<std::vector<float>>(requests.size()), std::vector<int64_t>(engine.model().layers())};
  engine.evaluate(
      requests,
      [&](int request, int64_t, std::span<const float> row) {
        result.last_logits[request].assign(row.begin(), row.end());
      },
      [&](int, int64_t, int layer, std::span<const float>) { ++result.tokens_in_layer[layer]; });
  return result;
}

class SparseAttention : public testing::TestWithParam<const char*> {
 protected:
  SparseAttention() {
    tokens.resize(kLength);
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = golden.tokens[i % golden.tokens.size()];
    all = loaded.logits(tokens);
  }

  std::span<const float> row(int64_t position) const {
    return std::span(all).subspan(position * loaded.model.vocabulary_size(), loaded.model.vocabulary_size());
  }

  static constexpr int64_t kLength = 300;  // more than one slice of a chunk
  const Golden golden{GetParam()};
  const LoadedModel loaded{golden.model};
  std::vector<Token> tokens;
  std::vector<float> all;
};

TEST_P(SparseAttention, GivesTheSameBitsInChunksOfAnySize) {
  for (const int64_t chunk : {1, 3, 37}) EXPECT_TRUE(same_bits(loaded.logits(tokens, chunk), all)) << chunk;
}

TEST_P(SparseAttention, GivesTheSameBitsWhenOnlyTheLastLogitsAreWanted) {
  constexpr int64_t kPrompt = kLength - 5;
  for (const int64_t chunk : {31, 512}) {
    const Engine engine(loaded.model, {.chunk_tokens = chunk});
    Sequence sequence = engine.new_sequence();
    EXPECT_TRUE(same_bits(engine.next_logits(sequence, std::span(tokens).first(kPrompt)), row(kPrompt - 1))) << chunk;
    for (int64_t position = kPrompt; position < kLength; ++position) {
      EXPECT_TRUE(same_bits(engine.next_logits(sequence, {&tokens[position], 1}), row(position))) << position;
    }
  }
}

TEST_P(SparseAttention, GivesTheSameBitsToPromptsThatShareABatch) {
  const Engine engine(loaded.model, {});
  const std::vector<int64_t> lengths = {131, 1, 90, 7};
  std::vector<Sequence> sequences(lengths.size(), engine.new_sequence());
  std::vector<Request> requests(lengths.size());
  for (size_t i = 0; i < lengths.size(); ++i) requests[i] = {&sequences[i], std::span(tokens).first(lengths[i])};
  const Evaluation result = evaluate_counting(engine, requests);
  for (size_t i = 0; i < lengths.size(); ++i) EXPECT_TRUE(same_bits(result.last_logits[i], row(lengths[i] - 1))) << i;
}

INSTANTIATE_TEST_SUITE_P(, SparseAttention, testing::Values("deepseek32", "deepseek4", "deepseek41"));

TEST(PromptShortcut, RunsTheLayersFromTheLastRowWriterOnOnlyAsFarBackAsTheirWindowsReach) {
  const Golden golden("deepseek41");  // a window of 16, and layer 5 writes the last compressed rows
  const LoadedModel loaded(golden.model);
  const Engine engine(loaded.model, {.chunk_tokens = 50});
  Sequence sequence = engine.new_sequence();
  const Request request{&sequence, golden.tokens};
  constexpr int64_t kSpare = kRollbackReserve;  // the last window reaches back for these too
  EXPECT_EQ(evaluate_counting(engine, {&request, 1}).tokens_in_layer,
            (std::vector<int64_t>{203, 203, 203, 203, 203, kSpare + 45, kSpare + 30, kSpare + 15, 1}));
}

}  // namespace
}  // namespace lockstep::test
