#pragma once

#include <gtest/gtest.h>

#include <stdexcept>

#include "serving/scheduler.h"
#include "state/stateful_model.h"
#include "support/random_weights.h"

namespace lockstep::test {

constexpr auto kPatience = std::chrono::minutes(2);
constexpr int64_t kChunk = 48;

// All that a client has heard of one request.
struct Heard {
  void add(const GenerationEvent& event) {
    if (const auto* progress = std::get_if<PromptProgress>(&event)) {
      read = progress->done;
      cached = progress->cached;
    } else if (const auto* token = std::get_if<GeneratedToken>(&event)) {
      tokens.push_back(token->token);
      scores.push_back(token->log_probability);
      text += token->text;
    } else if (const auto* finished = std::get_if<Finished>(&event)) {
      end = *finished;
      text += finished->text;
    } else {
      failure = std::get<Failure>(event);
    }
  }

  bool is_over() const { return end || failure; }

  int64_t read = 0;
  int64_t cached = 0;
  std::vector<Token> tokens;
  std::vector<float> scores;
  std::string text;
  std::optional<Finished> end;
  std::optional<Failure> failure;
};

// The client leaves after so many events.
inline Heard listen_to(Generation generation, int64_t most_events = INT64_MAX) {
  Heard heard;
  for (; most_events > 0 && !heard.is_over(); --most_events) {
    const std::optional<GenerationEvent> event = generation.next(kPatience);
    if (!event) throw std::runtime_error("the scheduler has gone silent");
    heard.add(*event);
  }
  return heard;
}

// Ordinary tokens of any golden's vocabulary.
inline std::vector<Token> words(int64_t count, uint64_t seed = 1) {
  Random random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random_integer(random, 32, 250));
  return tokens;
}

inline std::vector<Token> joined(std::vector<Token> first, const std::vector<Token>& second) {
  first.append_range(second);
  return first;
}

inline GenerationRequest request_for(std::vector<Token> prompt, int64_t most_tokens = 4) {
  return {.prompt = std::move(prompt), .most_tokens = most_tokens, .ignore_end = true, .top_log_probabilities = 0};
}

struct ServedModel : StatefulModel {
  explicit ServedModel(const std::string& golden, CacheTypes cache_types = {},
                       std::unique_ptr<Placement> where = host_placement(1))
      : StatefulModel(Golden(golden).model, cache_types, {.chunk_tokens = kChunk, .context_tokens = 1024},
                      std::move(where)),
        tokenizer(loaded.file.metadata()) {}

  Scheduler start(const SchedulerOptions& options = {}) const { return {engine, tokenizer, options}; }

  // From a scheduler that lives for this request alone.
  Heard answer(const GenerationRequest& request, const CacheOptions& cache = {}) const {
    return listen_to(start({.cache = cache}).submit(request));
  }

  // No other scheduler of this model may be at work.
  void expect_cold_reply(const GenerationRequest& request, const Heard& heard) const {
    ASSERT_TRUE(heard.end) << heard.failure.value_or(Failure{}).message;
    const Heard cold = answer(request);
    EXPECT_EQ(heard.tokens, cold.tokens);
    EXPECT_EQ(heard.text, cold.text);
    EXPECT_TRUE(same_bits(heard.scores, cold.scores));
  }

  Tokenizer tokenizer;
};

}  // namespace lockstep::test
