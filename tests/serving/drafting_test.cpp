#include <map>

#include "base/file_io.h"
#include "serving/stepper.h"
#include "support/files.h"
#include "support/golden_cases.h"
#include "support/placements.h"

namespace lockstep::test {
namespace {

const DraftOptions kNoDrafts{.most_tokens = 0};

using Texts = std::vector<std::vector<Token>>;

// Knows how the texts go on, and errs at random.
class Oracle : public Drafter {
 public:
  explicit Oracle(const Texts& texts) : texts_(texts) {}

  std::vector<Guess> draft(std::span<const Token> text, int64_t most) override {
    const auto known =
        std::ranges::find_if(texts_, [&](const auto& t) { return common_length(t, text) == std::ssize(text); });
    std::vector<Guess> guesses(random_integer(random_, 0, most), {40, 1});
    for (size_t at = text.size(); Guess& guess : guesses) {
      if (known != texts_.end() && at < known->size() && random_() % 12 != 0) guess.token = (*known)[at];
      ++at;
    }
    return guesses;
  }

 private:
  const Texts& texts_;
  Random random_{7};
};

class Mute : public Drafter {
 public:
  std::vector<Guess> draft(std::span<const Token> /*text*/, int64_t /*most*/) override { return {}; }
};

DraftOptions oracle_of(const Texts& texts) {
  return {.least_chance = 0, .make_drafter = [&texts] { return std::make_unique<Oracle>(texts); }};
}

// All that requests which run together leave behind.
struct Served {
  Served(const ServedModel& model, const std::vector<GenerationRequest>& requests, const DraftOptions& drafting) {
    const TempDir folder;
    Stepper stepper(model, {.parallel = 8, .cache = {.directory = folder / "cache"}, .drafting = drafting});
    std::vector<const Heard*> clients;
    clients.reserve(requests.size());
    for (const GenerationRequest& request : requests) clients.push_back(&stepper.add(request));
    stepper.finish();
    for (size_t i = 0; i < requests.size(); ++i) {
      replies.push_back(*clients[i]);
      texts.push_back(joined(requests[i].prompt, clients[i]->tokens));
    }
    metrics = stepper.batch.metrics();
    stepper.batch.cache().flush();
    for (const auto& entry : std::filesystem::directory_iterator(folder / "cache" / "lockstep-rows")) {
      files[entry.path().filename()] = read_file(entry.path());
    }
  }

  void expect_as(const Served& plain) const {
    for (size_t i = 0; i < replies.size(); ++i) {
      ASSERT_TRUE(replies[i].end && plain.replies[i].end) << i;
      EXPECT_EQ(replies[i].tokens, plain.replies[i].tokens);
      EXPECT_EQ(replies[i].text, plain.replies[i].text);
      EXPECT_TRUE(same_bits(replies[i].scores, plain.replies[i].scores));
      EXPECT_EQ(replies[i].end->reason, plain.replies[i].end->reason);
      EXPECT_EQ(replies[i].end->usage.generated_tokens, plain.replies[i].end->usage.generated_tokens);
    }
    EXPECT_EQ(metrics.generated_tokens, plain.metrics.generated_tokens);
    EXPECT_EQ(metrics.prompt_tokens, plain.metrics.prompt_tokens);  // so no rollback needed a replay
    EXPECT_EQ(metrics.ram_cache_bytes, plain.metrics.ram_cache_bytes);
    EXPECT_TRUE(files == plain.files);
    EXPECT_GT(metrics.accepted_tokens, 0);
    EXPECT_GT(metrics.drafted_tokens, metrics.accepted_tokens);
    EXPECT_LT(metrics.steps, plain.metrics.steps);
    EXPECT_EQ(plain.metrics.drafted_tokens, 0);
  }

  std::vector<Heard> replies;
  Texts texts;
  SchedulerMetrics metrics;
  std::map<std::string, std::string> files;
};

class Drafting : public testing::TestWithParam<const char*> {};

TEST_P(Drafting, ChangesNeitherTheRepliesNorTheCache) {
  const ServedModel model(GetParam());
  // Masks have state, so each run has its own.
  const auto requests = [&] {
    std::vector<GenerationRequest> list;
    for (uint64_t seed = 0; seed < 6; ++seed) {
      list.push_back(request_for(words(10 + 23 * static_cast<int64_t>(seed), seed), 40));
      list.back().sampling.seed = seed;
    }
    list[0].sampling.temperature = 0;
    list[1].sampling = {.temperature = 1.5f, .top_k = 0, .repeat_penalty = 1.3f, .frequency_penalty = 0.5f};
    // Long enough for a snapshot at its markup.
    list[2] =
        dictating(list[2].prompt, joined(joined(words(135, 8), {model.tokenizer.bos().value_or(0)}), words(70, 9)));
    const std::vector<Token> said = words(40, 10);
    list[3] = dictating(list[3].prompt, said);
    list[3].stop_tokens = {said[30]};
    list[4] = dictating(list[4].prompt, joined(words(25, 11), joined(model.tokenizer.encode("stop", false), said)));
    list[4].stop_strings = {"top"};
    return list;
  };
  const Served plain(model, requests(), kNoDrafts);
  ASSERT_EQ(plain.replies[3].end.value_or(Finished{}).reason, FinishReason::EndToken);
  ASSERT_EQ(plain.replies[4].end.value_or(Finished{}).reason, FinishReason::StopString);
  // The drafts run on past the stops.
  Texts texts = plain.texts;
  texts[3] = joined(requests()[3].prompt, words(40, 10));
  Served(model, requests(), oracle_of(texts)).expect_as(plain);
}

INSTANTIATE_TEST_SUITE_P(Goldens, Drafting,
                         testing::Values("llama", "qwen3moe", "deepseek2-v3", "deepseek32", "deepseek4", "deepseek41"),
                         golden_name);

TEST(Drafts, StopAtTheEndOfTheContext) {
  const ServedModel model("llama");
  const GenerationRequest request = request_for(words(970), -1);
  const Served plain(model, {request}, kNoDrafts);
  Served(model, {request}, oracle_of(plain.texts)).expect_as(plain);
}

TEST(Drafts, LeaveTheSnapshotOfAnIntervalWhereItWas) {
  const StatefulModel model(Golden("deepseek4").model);
  const Texts texts = {StatefulModel::text(kSnapshotInterval + 30)};
  const std::vector<Token>& text = texts[0];
  const Sequence start = model.read(kSnapshotInterval - 20);
  const auto replay_start = [&](const DraftOptions& options) {
    Sequence sequence = start;
    Continuation continuation(model.engine, StatefulModel::text(start.size() + 1), options);
    continuation.generate(sequence, -1, [&](std::span<const float>) {
      continuation.add(text[continuation.tokens().size()]);
      return continuation.tokens().size() < text.size();
    });
    model.engine.next_logits(sequence, StatefulModel::text(300));
    sequence.cut(kSnapshotInterval + 10);
    return model.engine.begin({&sequence, std::span(text).first(1)}).position();
  };
  EXPECT_EQ(replay_start(kNoDrafts), kSnapshotInterval);
  EXPECT_EQ(replay_start(oracle_of(texts)), kSnapshotInterval);
}

TEST(Drafts, SurviveAPassThatFails) {
  ServedModel model("deepseek4");
  const GenerationRequest request = request_for(words(40), 100);
  const Served plain(model, {request}, kNoDrafts);
  Stepper stepper(model, {.drafting = oracle_of(plain.texts)});
  const Heard& heard = stepper.add(request);
  stepper.step();
  int pages = 0;
  model.loaded.model.set_page_hook([&](const StreamSpec&, Buffer&) {
    if (++pages == 3) fail("out of memory");
  });
  stepper.finish();
  EXPECT_GT(pages, 3);
  EXPECT_EQ(heard.tokens, plain.replies[0].tokens);
}

TEST(Drafts, FollowTheEarlierReplyOfARetryUntilTheyPart) {
  const ServedModel model("deepseek4");
  const std::vector<Token> said = words(60);  // begins like the prompt
  const auto accepted_after = [&](const std::vector<Token>& prompt, const std::vector<Token>& reply) {
    Stepper stepper(model,
                    {.drafting = {.least_chance = 0.5f, .make_drafter = [] { return std::make_unique<Mute>(); }}});
    stepper.answer(dictating(words(40), said));
    const Heard heard = stepper.answer(dictating(prompt, reply));
    EXPECT_EQ(heard.tokens, reply);
    return stepper.batch.metrics().accepted_tokens;
  };
  EXPECT_GT(accepted_after(words(40), said), 40);
  const int64_t until_parting = accepted_after(words(40), joined(words(10), words(50, 2)));
  EXPECT_GT(until_parting, 5);
  EXPECT_LT(until_parting, 10);
  // Neither another prompt nor the start of this one learns how the text went on.
  EXPECT_EQ(accepted_after(words(20), joined(std::vector(said.begin() + 20, said.begin() + 40), said)), 0);
  EXPECT_EQ(accepted_after(joined(words(39), {words(40).back() + 1}), said), 0);
}

TEST(Drafts, StayWithinThePlannedState) {
  ServedModel model("deepseek4");
  const Workload workload{.context_tokens = 1024, .chunk_tokens = kChunk, .drafted = kMostDraftedTokens};
  const int64_t planned = make_plan(model.loaded.file, sim_machine(0), workload).uses[0].state;
  const Texts texts = {StatefulModel::text(1024)};
  Sequence sequence = model.read(880);
  Continuation continuation(model.engine, StatefulModel::text(881), oracle_of(texts));
  continuation.generate(sequence, -1, [&](std::span<const float>) {
    EXPECT_LE(model.pages.bytes_held(), planned);
    continuation.add(texts[0][continuation.tokens().size()]);
    return continuation.tokens().size() < 1024;
  });
}

// A model that says `reply`, on a machine where a drafted token costs `price` of a pass. Returns the speed-up.
double speed_up(std::vector<Token> text, const std::vector<Token>& reply, double price) {
  const size_t start = text.size();
  text = joined(text, reply);
  NgramDrafter drafter;
  DraftPolicy policy({});
  Random random(3);
  double total = 0;
  for (size_t size = start; size < text.size(); ++size) {
    const std::vector<Guess> guesses = drafter.draft(std::span(text).first(size), kMostDraftedTokens);
    const int64_t drafted = policy.choose({&guesses, 1}, INT64_MAX)[0];
    for (int64_t i = 0; i < drafted && size < text.size() && guesses[i].token == text[size]; ++i) ++size;
    const double cost = 1 + price * static_cast<double>(drafted);
    policy.record(1, drafted, cost * (random() % 20 == 0 ? 2 : 1 + 0.001 * static_cast<double>(random() % 100)));
    total += cost;
  }
  return static_cast<double>(reply.size()) / total;
}

TEST(DraftLengths, GainOnACopyAndOnALightEdit) {
  const std::vector<Token> source = words(400);
  EXPECT_GT(speed_up(source, source, 0.15), 4);
  EXPECT_GT(speed_up(source, source, 0.6), 1.4);
  std::vector<Token> edited = source;
  for (int64_t at = 380; at > 0; at -= 30) {
    edited.erase(edited.begin() + at, edited.begin() + at + at % 4);
    edited.insert(edited.begin() + at, 1 + at % 3, 251);
  }
  EXPECT_GT(speed_up(source, edited, 0.15), 2.5);
}

TEST(DraftLengths, LoseLittleWhereGuessesAreWrongOrDear) {
  for (const double price : {0.1, 0.3, 0.6, 1.0}) {
    for (const Token alphabet : {4, 16, 200}) {
      std::vector<Token> noise = words(256, 2);
      for (Token& token : noise) token %= alphabet;
      std::vector<Token> prompt = words(2000, 3);
      for (Token& token : prompt) token %= alphabet;
      EXPECT_GT(speed_up(prompt, noise, price), 0.97) << price << " " << alphabet;
    }
  }
  EXPECT_GT(speed_up(words(400), words(400), 1.3), 0.9);
}

TEST(DraftLengths, GoToTheLikeliestStreamsWithinTheRoom) {
  const DraftPolicy policy({.least_chance = 0.2f});
  const std::vector<std::vector<Guess>> streams = {
      std::vector<Guess>(9, {1, 0.5}), {}, std::vector<Guess>(9, {1, 0.9})};
  EXPECT_EQ(policy.choose(streams, 100), (std::vector<int64_t>{2, 0, 9}));
  EXPECT_EQ(policy.choose(streams, 7), (std::vector<int64_t>{1, 0, 6}));
  EXPECT_EQ(policy.choose(streams, 0), (std::vector<int64_t>{0, 0, 0}));
}

}  // namespace
}  // namespace lockstep::test
