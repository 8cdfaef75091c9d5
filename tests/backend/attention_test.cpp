#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/device_suite.h"
#include "backend/host/row_selection.h"

namespace lockstep::test {
namespace {

struct AttentionCase {
  const char* name;
  int64_t heads;
  int64_t groups;  // 0 where a value is the start of its key
  int64_t key_width;
  int64_t value_width;
  int64_t rows;  // seen by the last token
  int64_t tokens;
  int64_t window = 0;
  int64_t selected = 0;
  bool sinks = false;
};

constexpr AttentionCase kAttentionCases[] = {
    {"latent", 16, 0, 576, 512, 300, 9},
    {"latent, from the first token", 5, 0, 44, 36, 140, 140},
    {"latent, long", 3, 0, 72, 64, 4500, 2},
    {"latent, several rounds of tiles", 128, 0, 272, 256, 800, 3},
    {"latent, selected", 4, 0, 40, 32, 200, 70, 0, 150},
    {"grouped", 6, 2, 64, 64, 270, 40},
    {"grouped, more heads than a run takes", 21, 3, 96, 96, 700, 3},
    {"grouped, odd widths", 3, 3, 22, 22, 131, 131},
    {"window, history and sinks", 8, 0, 96, 96, 60, 60, 48, 12, true},
    {"window over two tiles", 64, 0, 512, 512, 400, 3, 128, 140, true},
};

class AttentionProblem {
 public:
  AttentionProblem(Random& random, const AttentionCase& c, TensorType type)
      : c_(c),
        type_(type),
        queries(random_floats(random, c.tokens * c.heads * c.key_width, 2)),
        keys(random_floats(random, c.rows * row_width())),
        others_(random_floats(random, c.rows * row_width())),
        sinks_(random_floats(random, c.heads, 3)),
        selection_(c.tokens * c.selected, -1) {
    for (int64_t t = 0; t < c.tokens && c.selected > 0; ++t) {
      std::vector<int32_t> all(history_of(t));
      std::iota(all.begin(), all.end(), 0);
      if (history_of(t) > c.selected)
        std::sample(all.begin(), all.end(), &selection_[t * c.selected], c.selected, random);
    }
  }

  auto tokens(int64_t first, int64_t count) const {
    return [=, this](Workbench& bench) {
      std::byte* const* key_pages = bench.put_rows(type_, row_width(), keys);
      std::byte* const* other_pages = bench.put_rows(type_, row_width(), others_);
      std::vector<RowRange> history, values, window;
      for (int64_t t = first; t < first + count; ++t) {
        const int64_t end = c_.rows - c_.tokens + t + 1;
        history.push_back({key_pages, 0, history_of(t)});
        values.push_back({other_pages, 0, end});
        window.push_back({other_pages, std::max<int64_t>(0, end - c_.window), std::min(end, c_.window)});
      }
      Attention attention{.queries = bench.put(queries, c_.tokens, c_.heads).token_range(first, count),
                          .scale = 1 / std::sqrt(static_cast<float>(c_.key_width)),
                          .history = bench.cached(type_, row_width(), history)};
      if (c_.groups > 0) attention.values = bench.cached(type_, row_width(), values);
      if (c_.window > 0) attention.window = bench.cached(type_, row_width(), window);
      if (c_.selected > 0) attention.selection = bench.put_indices(selection_, c_.tokens).token_range(first, count);
      if (c_.sinks) attention.sinks = bench.put_vector(sinks_);
      const View out = bench.empty(count, c_.heads, c_.value_width);
      bench.device.attend(attention, out);
      return bench.get(out);
    };
  }

  int64_t row_width() const { return std::max<int64_t>(c_.groups, 1) * c_.key_width; }

 private:
  // Beside a window, the history is compressed, and starts empty.
  int64_t history_of(int64_t t) const { return (c_.rows - c_.tokens + t + 1) / (c_.window > 0 ? 2 : 1); }

  AttentionCase c_;
  TensorType type_;

 public:
  std::vector<float> queries;
  std::vector<float> keys;

 private:
  std::vector<float> others_;  // the values, or the window's rows
  std::vector<float> sinks_;
  std::vector<int32_t> selection_;
};

constexpr TensorType kCacheTypes[] = {TensorType::F32, TensorType::F16, TensorType::Q8_0, TensorType::Q4_0};

// Sixteen-bit operands are good to about 3e-4 each, and several of them meet in a result.
double attention_tolerance(TensorType type) { return type == TensorType::F32 ? 1e-11 : 2e-6; }

TEST_P(DeviceTest, AttendsAsTheReferenceDoes) {
  for (const AttentionCase& c : kAttentionCases) {
    for (const TensorType type : kCacheTypes) {
      const AttentionProblem problem(random, c, type);
      EXPECT_LT(normalised_error(on_device(problem.tokens(0, c.tokens)), on_reference(problem.tokens(0, c.tokens))),
                attention_tolerance(type))
          << c.name << ", " << type_info(type).name;
    }
  }
}

TEST_P(DeviceTest, AttendsWithTheSameBitsInAnyBatchOnAnyThreads) {
  for (const AttentionCase& c : kAttentionCases) {
    for (const TensorType type : kCacheTypes) {
      const AttentionProblem problem(random, c, type);
      const std::vector<float> all = on_device(problem.tokens(0, c.tokens), 1);
      const int64_t size = c.heads * c.value_width;
      const auto check = [&](int64_t first, int64_t count, int threads) {
        const std::vector<float> part = on_device(problem.tokens(first, count), threads);
        EXPECT_TRUE(same_bits(part, std::span(all).subspan(first * size, count * size)))
            << c.name << ", " << first << "+" << count << " on " << threads;
      };
      // A lone token's tiles go to one thread, to several, and to so many that its groups are divided too.
      for (const int threads : {1, 2, 9}) check(c.tokens - 1, 1, threads);
      check(0, std::min<int64_t>(c.tokens, 3), 2);
      for (int round = 0; round < 3; ++round) {
        const int64_t count = round == 0 ? 1 : integer(1, c.tokens);
        check(integer(0, c.tokens - count), count, static_cast<int>(integer(2, 5)));
      }
    }
  }
}

TEST_P(DeviceTest, LetsOnlyTheTokensThatSeeARowFeelItsNaN) {
  for (const AttentionCase& c : {kAttentionCases[0], kAttentionCases[5]}) {
    for (const TensorType type : kCacheTypes) {
      AttentionProblem problem(random, c, type);
      const std::vector<float> sound = on_device(problem.tokens(0, c.tokens));
      std::fill(problem.keys.end() - problem.row_width(), problem.keys.end(), NAN);
      const std::vector<float> got = on_device(problem.tokens(0, c.tokens));
      const size_t unaffected = got.size() - c.heads * c.value_width;
      EXPECT_TRUE(same_bits(std::span(got).first(unaffected), std::span(sound).first(unaffected))) << c.name;
      EXPECT_TRUE(std::none_of(got.begin() + unaffected, got.end(), [](float value) { return std::isfinite(value); }));
    }
  }
}

TEST_P(DeviceTest, AttendsOverHugeAndLopsidedValues) {
  const AttentionCase& c = kAttentionCases[0];
  // The factors of a key's latent and of its rotary part. Queries get their inverses, which leaves the logits alone.
  for (const auto& [latent, rotary] : {std::pair{8000.0f, 8000.0f}, {0.01f, 50.0f}}) {
    AttentionProblem problem(random, c, TensorType::F16);
    const auto factor = [&, a = latent, b = rotary](size_t i) {
      return static_cast<int64_t>(i) % c.key_width < c.value_width ? a : b;
    };
    for (size_t i = 0; i < problem.keys.size(); ++i) problem.keys[i] *= factor(i);
    for (size_t i = 0; i < problem.queries.size(); ++i) problem.queries[i] /= factor(i);
    EXPECT_LT(normalised_error(on_device(problem.tokens(0, c.tokens)), on_reference(problem.tokens(0, c.tokens))),
              attention_tolerance(TensorType::F16));
  }
}

// Equal rows and equal weights make every 32-bit sum as large as it can be.
TEST_P(DeviceTest, AttendsOverRowsThatAreAllAlike) {
  const AttentionCase& c = kAttentionCases[0];
  for (const bool one_column : {false, true}) {
    AttentionProblem problem(random, c, TensorType::F16);
    for (std::vector<float>* array : {&problem.keys, &problem.queries}) {
      for (size_t i = 0; i < array->size(); ++i) (*array)[i] = one_column && i % c.key_width != 0 ? 0 : -3;
    }
    EXPECT_LT(normalised_error(on_device(problem.tokens(0, c.tokens)), on_reference(problem.tokens(0, c.tokens))),
              attention_tolerance(TensorType::F16));
  }
}

TEST(Selection, IsTheSortedListsBeginning) {
  Random random(5);
  for (int round = 0; round < 300; ++round) {
    const int64_t count = random_integer(random, 1, 40);
    std::vector<float> scores(count + random_integer(random, 1, 900));
    for (float& score : scores) score = static_cast<float>(random_integer(random, -round, round));
    std::vector<int32_t> expected(scores.size());
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::stable_sort(expected, std::greater<>(), [&](int32_t row) { return scores[row]; });
    expected.resize(count);
    std::ranges::sort(expected);

    const RowRange range{nullptr, 0, std::ssize(scores)};
    std::vector<int32_t> got(count);
    write_selection({.keys = {.ranges = {&range, 1}}}, IndexView::dense(got.data(), 1, 1, count), 0, scores);
    ASSERT_EQ(got, expected);
  }
}

// Keys are a few distinct rows, far apart in score, so that rounding decides nothing and ties are everywhere.
TEST_P(DeviceTest, SelectsTheBestRowsAndTheLowerOfEquals) {
  constexpr int64_t kHeads = 7;
  constexpr int64_t kWidth = 40;
  constexpr int64_t kRows = 700;
  constexpr int64_t kChosen = 33;
  const std::vector<float> direction = floats(kWidth);
  const auto draw_keys = [&] {
    std::vector<float> keys;
    for (int64_t row = 0; row < kRows; ++row) {
      const auto size = static_cast<float>(integer(-20, 20));
      for (const float value : direction) keys.push_back(size * value);
    }
    return keys;
  };
  const std::vector<float> keys[] = {draw_keys(), draw_keys()};

  // Tokens see ever fewer rows, or ever more, as in a prompt.
  for (const auto& batch : {std::pair{1, 0}, {30, -23}, {5, 1}, {61, 11}}) {
    const int64_t tokens = batch.first;
    const int64_t step = batch.second;
    const std::vector<float> queries = floats(tokens * kHeads * kWidth);
    std::vector<float> head_weights = floats(tokens * kHeads);
    // Only one side of the direction scores above zero, so that scores of the two sides never come close.
    for (int64_t i = 0; i < tokens * kHeads; ++i) {
      const float side = std::inner_product(direction.begin(), direction.end(), &queries[i * kWidth], 0.0f);
      head_weights[i] = std::copysign(head_weights[i], side);
    }
    const auto run = [&](Workbench& bench) {
      Indexing indexing{.queries = bench.put(queries, tokens, kHeads),
                        .head_weights = bench.put(head_weights, tokens),
                        .block_rows = 8,
                        .blocks = bench.empty(tokens, 1, 10).bits_as<int32_t>()};
      std::vector<std::vector<int32_t>> results;
      using enum Indexing::Candidates;
      for (const Indexing::Candidates role : {Ignore, Pick, Obey}) {
        std::byte* const* pages = bench.put_rows(TensorType::F16, kWidth, keys[role == Obey]);
        std::vector<RowRange> ranges(tokens);
        for (int64_t t = 0; t < tokens; ++t) ranges[t] = {pages, 0, kRows + step * (step < 0 ? t : t + 1 - tokens)};
        indexing.keys = bench.cached(TensorType::F16, kWidth, ranges);
        indexing.candidates = role;
        const IndexView selection = bench.empty(tokens, 1, kChosen).bits_as<int32_t>();
        bench.device.select(indexing, selection);
        results.push_back(bench.get(selection));
      }
      results.push_back(bench.get(indexing.blocks));
      return results;
    };
    EXPECT_EQ(on_device(run), on_reference(run)) << tokens << " tokens";
  }
}

TEST_P(DeviceTest, RaisesTheAlarmOfJustTheTokensThatRankAValueThatIsNotFinite) {
  constexpr int64_t kTokens = 4;
  constexpr int64_t kHeads = 3;
  constexpr int64_t kWidth = 32;
  constexpr int64_t kRows = 100;
  for (const float bad : {INFINITY, -INFINITY, NAN, -NAN}) {
    // Token 0 is sound. Token 1 has a bad query, token 2 a bad weight, and only token 3 sees the last key.
    std::vector<float> queries(kTokens * kHeads * kWidth, 1);
    std::vector<float> head_weights(kTokens * kHeads, 1);
    std::vector<float> keys = floats(kRows * kWidth);
    queries[(kHeads + 1) * kWidth] = head_weights[2 * kHeads] = keys.back() = bad;
    const auto run = [&](Workbench& bench) {
      std::vector<RowRange> ranges(kTokens, {bench.put_rows(TensorType::F16, kWidth, keys), 0, kRows - 1});
      ++ranges.back().count;
      const Indexing indexing{.queries = bench.put(queries, kTokens, kHeads),
                              .head_weights = bench.put(head_weights, kTokens),
                              .keys = bench.cached(TensorType::F16, kWidth, ranges),
                              .alarm = bench.put(std::vector<float>(kTokens, 7), kTokens)};
      bench.device.select(indexing, bench.empty(kTokens, 1, 8).bits_as<int32_t>());
      return bench.get(indexing.alarm);
    };
    for (const std::vector<float>& alarm : {on_device(run), on_reference(run)}) {
      EXPECT_EQ(alarm[0], 7);
      for (int64_t t = 1; t < kTokens; ++t) EXPECT_TRUE(std::isnan(alarm[t])) << bad << " at token " << t;
    }
  }
}

}  // namespace
}  // namespace lockstep::test
