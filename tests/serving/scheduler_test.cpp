#include <future>

#include "base/error.h"
#include "serving/stepper.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/golden_cases.h"
#include "support/placements.h"
#include "support/wrapped_placement.h"

namespace lockstep::test {
namespace {

using Exchanges = std::vector<std::pair<GenerationRequest, Heard>>;

// Two turns after one of three system prompts. The client may leave and retry, and may keep only part of a reply.
Exchanges converse(Scheduler& scheduler, uint64_t seed) {
  Random random(seed);
  Exchanges exchanges;
  std::vector<Token> prompt = words(140, 1000 + seed % 3);
  for (int turn = 0; turn < 2; ++turn) {
    prompt = joined(prompt, words(random_integer(random, 1, 60), random()));
    GenerationRequest request = request_for(prompt, random_integer(random, 1, 8));
    request.sampling.seed = random();
    request.snapshot_positions = {random_integer(random, 0, std::ssize(prompt))};
    while (random() % 3 == 0) listen_to(scheduler.submit(request), random_integer(random, 0, 3));
    const Heard heard = listen_to(scheduler.submit(request));
    exchanges.emplace_back(request, heard);
    prompt = joined(prompt, heard.tokens);
    if (random() % 2 == 0) prompt.resize(prompt.size() - random_integer(random, 1, 50));
  }
  return exchanges;
}

class ManyClients : public testing::TestWithParam<const char*> {};

TEST_P(ManyClients, EachGetTheReplyOfAColdScheduler) {
  const ServedModel cold(GetParam());
  const ServedModel model(GetParam(), {}, random_placement(cold.loaded.file, 5));
  Stepper sample(cold);
  sample.answer(request_for(words(200)));
  const int64_t room = 3 * sample.batch.metrics().ram_cache_bytes;

  const TempDir folder;
  Scheduler scheduler = model.start({.parallel = 8,
                                     .cache = {.ram_bytes = room, .directory = folder / "cache", .disk_bytes = room},
                                     .drafting = {.least_chance = 0}});
  std::vector<std::future<Exchanges>> clients(32);
  for (uint64_t seed = 0; auto& client : clients) {
    client = std::async(std::launch::async, converse, std::ref(scheduler), seed++);
  }
  for (auto& client : clients) {
    for (const auto& [request, heard] : client.get()) cold.expect_cold_reply(request, heard);
  }

  scheduler.stop();
  const SchedulerMetrics metrics = scheduler.metrics();
  EXPECT_GT(metrics.cached_tokens, 0);
  EXPECT_GT(metrics.cancelled_requests, 0);
  EXPECT_EQ(metrics.failed_requests, 0);
  EXPECT_LT(metrics.ram_cache_entries, 32);
  EXPECT_LE(metrics.ram_cache_bytes, room);
  EXPECT_LE(metrics.disk_cache_bytes, room);
}

INSTANTIATE_TEST_SUITE_P(Goldens, ManyClients, testing::Values("llama", "deepseek32", "deepseek4", "deepseek41"),
                         golden_name);

// Has idle work without end.
struct NeverPrepared : WrappedPlacement<ForwardingDevice> {
  bool prepare_some() override { return ++calls > 0; }
  std::atomic<int64_t> calls = 0;
};

TEST(IdleScheduler, PreparesExpertsAndGivesWayToARequest) {
  const ServedModel model("llama", {}, std::make_unique<NeverPrepared>());
  const auto& calls = static_cast<NeverPrepared&>(*model.loaded.placement).calls;
  Scheduler scheduler = model.start();
  while (calls == 0) std::this_thread::yield();
  EXPECT_TRUE(listen_to(scheduler.submit(request_for(words(8)))).end);
  for (const int64_t before = calls; calls == before;) std::this_thread::yield();
}

class Batching : public testing::TestWithParam<const char*> {
 protected:
  ServedModel model{GetParam()};
  Stepper stepper{model, {.drafting = {.most_tokens = 0}}};  // so that a step gives one token
};

TEST_P(Batching, GivesAStreamATokenInEachStepOfALongPrompt) {
  const Heard& stream = stepper.add(request_for(words(5), 100));
  stepper.step();
  const GenerationRequest request = request_for(words(400, 2));
  const Heard& reader = stepper.add(request);
  for (size_t steps = 1; !reader.is_over(); ++steps) {
    ASSERT_EQ(stream.tokens.size(), steps);
    const int64_t before = reader.read;
    stepper.step();
    EXPECT_LT(reader.read - before, kChunk);
  }
  model.expect_cold_reply(request, reader);
}

TEST_P(Batching, StopsWhenAClientLeavesAndResumesThereOnItsRetry) {
  const GenerationRequest request = request_for(words(500));
  for (const int64_t chunks : {2, 5, 10}) {
    Stepper::Client& leaver = stepper.add(request);
    while (leaver.read < chunks * kChunk) stepper.step();
    leaver.channel->cancel();
    stepper.step();
    EXPECT_EQ(stepper.batch.size(), 0);
    EXPECT_EQ(stepper.batch.metrics().prompt_tokens, chunks * kChunk);
  }
  const Heard retry = stepper.answer(request);
  EXPECT_EQ(retry.cached, 10 * kChunk);
  model.expect_cold_reply(request, retry);
}

TEST_P(Batching, ReadsACommonPrefixOnce) {
  std::vector<std::pair<GenerationRequest, const Heard*>> clients;
  for (Token own = 251; own < 255; ++own) {
    const GenerationRequest request = request_for(joined(words(300), std::vector<Token>(50, own)));
    clients.emplace_back(request, &stepper.add(request));
  }
  stepper.finish();
  EXPECT_EQ(stepper.batch.metrics().prompt_tokens, 300 + 4 * 50);
  for (const auto& [request, heard] : clients) model.expect_cold_reply(request, *heard);
}

TEST_P(Batching, ReadsFromWhereAClientChangedTheReply) {
  const std::vector<Token> prompt = words(300);
  const std::vector<Token> reasoning = joined(words(200, 2), {model.tokenizer.bos().value_or(0)});
  stepper.answer(dictating(prompt, joined(reasoning, words(200, 3))));

  const GenerationRequest rewritten = request_for(joined(joined(prompt, reasoning), {255, 255}));
  const Heard after_markup = stepper.answer(rewritten);
  EXPECT_EQ(after_markup.cached, 501);
  model.expect_cold_reply(rewritten, after_markup);

  const GenerationRequest dropped = request_for(joined(words(298), {255, 255}));
  const Heard after_prompt = stepper.answer(dropped);
  EXPECT_EQ(after_prompt.cached, 298);
  model.expect_cold_reply(dropped, after_prompt);
}

INSTANTIATE_TEST_SUITE_P(Goldens, Batching, testing::Values("deepseek2-v3", "deepseek4", "deepseek41"), golden_name);

// Each page that is made is a page of rows that were computed.
TEST(Chunks, KeepTheShortcutOfV41) {
  ServedModel model("deepseek41");
  std::vector<int> window_pages(model.loaded.model.layers());
  model.loaded.model.set_page_hook([&](const StreamSpec& spec, Buffer&) {
    if (spec.kind == StreamSpec::Kind::Window) ++window_pages[spec.layer];
  });
  ASSERT_TRUE(model.answer(request_for(words(15 * kPageRows), 1)).end);
  EXPECT_EQ(window_pages.front(), 15);
  EXPECT_LE(window_pages.back(), 2);
}

TEST(Usage, DoesNotCountReplayedTokensAsCached) {
  const ServedModel model("deepseek4");
  Stepper stepper(model);
  stepper.answer(request_for(words(900)));
  const GenerationRequest request = request_for(joined(words(500), {255}));
  const Heard heard = stepper.answer(request);
  EXPECT_GT(heard.cached, 0);
  EXPECT_LT(heard.cached, 500);
  EXPECT_EQ(stepper.batch.metrics().prompt_tokens, 900 + 501 - heard.cached);
  model.expect_cold_reply(request, heard);
}

TEST(Failures, OfAMaskOrOfMemoryEndOneRequestAlone) {
  ServedModel model("deepseek4");
  Stepper stepper(model);
  const GenerationRequest sound = request_for(words(5), 40);
  const Heard& bystander = stepper.add(sound);
  GenerationRequest masked = dictating(words(5, 2), {40, 41});
  masked.most_tokens = 10;
  const Heard& overrun = stepper.add(masked);
  while (!overrun.is_over()) stepper.step();
  EXPECT_EQ(overrun.failure.value_or(Failure{}).message, "the dictation is over");

  // The bystander has all the pages that it needs.
  model.loaded.model.set_page_hook([](const StreamSpec&, Buffer&) { fail("out of memory"); });
  const Heard& starved = stepper.add(request_for(words(100, 3)));
  stepper.finish();
  EXPECT_EQ(starved.failure.value_or(Failure{}).message, "out of memory");
  model.loaded.model.set_page_hook({});
  model.expect_cold_reply(sound, bystander);
}

TEST(Failures, OfBadRequestsComeAtOnce) {
  const ServedModel model("llama");
  Scheduler scheduler = model.start();
  const auto refusal_of = [&](const GenerationRequest& request) {
    return scheduler.submit(request).refusal().value_or(Failure{}).kind;
  };
  EXPECT_EQ(refusal_of(request_for(words(1024))), Failure::Kind::ContextOverflow);
  EXPECT_EQ(refusal_of(request_for({})), Failure::Kind::BadRequest);
  EXPECT_EQ(refusal_of(request_for({288})), Failure::Kind::BadRequest);
  EXPECT_EQ(refusal_of({.prompt = {1}, .stop_strings = {"\xFF"}}), Failure::Kind::BadRequest);
  EXPECT_EQ(refusal_of({.prompt = {1}, .slot = 4}), Failure::Kind::BadRequest);
  EXPECT_ERROR(scheduler.erase_slot(4), "there is no slot 4");

  const Heard last = listen_to(scheduler.submit(request_for(words(1022), -1)));
  EXPECT_EQ(last.tokens.size(), 2);
  EXPECT_EQ(last.end.value_or(Finished{}).reason, FinishReason::ContextFull);
  scheduler.stop();
  EXPECT_TRUE(scheduler.submit(request_for({1})).refusal());
}

TEST(Queue, RefusesWhatItHasNoRoomFor) {
  struct Gate : TokenMask {
    void apply(std::span<float> /*logits*/) override { opened.wait(); }
    void accept(Token /*token*/) override {}
    std::promise<void> open;
    std::future<void> opened = open.get_future();
  };
  const ServedModel model("llama");
  Scheduler scheduler = model.start({.parallel = 1, .queue_length = 1});
  const auto gate = std::make_shared<Gate>();
  const Generation running = scheduler.submit({.prompt = {40}, .most_tokens = 1, .mask = gate});
  Generation waiting = scheduler.submit(request_for({41}));
  EXPECT_EQ(scheduler.submit(request_for({42})).refusal().value_or(Failure{}).kind, Failure::Kind::QueueFull);
  gate->open.set_value();
  EXPECT_TRUE(listen_to(std::move(waiting)).end);
}

TEST(Memory, StaysWithinWhatWasPlannedOnADevice) {
  const ServedModel model("deepseek4");
  const Gguf& file = model.loaded.file;
  const Workload workload{.context_tokens = 1024, .chunk_tokens = kChunk, .sequences = 2, .snapshots = kMostSnapshots};
  const int64_t planned = make_plan(file, sim_machine(0), workload).uses[0].state;
  const Device* device = model.loaded.model.streams()[0].device;
  Stepper stepper(model, {.parallel = 2, .cache = {.device_bytes = {{device, planned}}}});
  for (uint64_t seed = 0; seed < 12; ++seed) {
    if (stepper.batch.size() < 2) stepper.add(request_for(words(100 + 80 * (seed * 5 % 12), seed)));
    while (stepper.batch.size() == 2) {
      stepper.step();
      ASSERT_LE(model.pages.bytes_held(), planned);
    }
  }
  EXPECT_GT(stepper.batch.metrics().ram_cache_entries, 0);
  EXPECT_LT(stepper.batch.metrics().ram_cache_entries, 10);
}

TEST(StopStrings, AreFoundWhereverTheTokensEnd) {
  Random random(1);
  const auto letters = [&](int64_t least, int64_t most) {
    std::string text(random_integer(random, least, most), ' ');
    for (char& letter : text) letter = static_cast<char>(random_integer(random, 'a', 'c'));
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::string text = letters(0, 30);
    const std::string stop = letters(1, 5);
    StopFilter filter({stop});
    std::string passed;
    for (size_t at = 0, count = 0; at < text.size(); at += count) {
      count = random_integer(random, 1, 4);
      passed += filter.push(text.substr(at, count));
    }
    ASSERT_EQ(passed + filter.finish(), text.substr(0, text.find(stop)));
    ASSERT_EQ(filter.met().has_value(), text.contains(stop));
  }
}

TEST(StopStrings, EndAReplyAndLeaveNothingOfThemselves) {
  const ServedModel model("deepseek4");
  const auto reply_with = [&](const std::string& stop) {
    GenerationRequest request = dictating({40}, model.tokenizer.encode("né, nénu née.", false));
    request.stop_strings = {"never", stop};
    return model.answer(request);
  };
  const Heard stopped = reply_with("née");
  EXPECT_EQ(stopped.text, "né, nénu ");
  EXPECT_EQ(stopped.end.value_or(Finished{}).stop_string, "née");
  EXPECT_EQ(reply_with("née.!").text, "né, nénu née.");
}

}  // namespace
}  // namespace lockstep::test
