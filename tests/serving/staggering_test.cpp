// Replies whose passes are under way in several processes at once.

#include <gmock/gmock.h>

#include <array>
#include <deque>
#include <set>

#include "model/relay.h"
#include "serving/stepper.h"

namespace lockstep::test {
namespace {

// Runs each pass at once and holds its logits back. Launches and landings are counted together, and some run out of
// memory.
class FailingRelay : public Relay {
 public:
  Device& device(int layer) override { return own_->device(layer); }
  std::unique_ptr<Experts> load_experts(int layer, const ExpertSources& sources) override {
    return own_->load_experts(layer, sources);
  }

  void start_loading(CacheTypes /*cache_types*/) override {}
  void finish_loading(const Model& model) override { model_ = &model; }
  void prepare_experts(const std::function<void()>& prepare_own) override { prepare_own(); }
  int processes() const override { return 3; }

  void launch(std::span<const Run> runs, const Pass::LogitsSink& sink, const Pass::LayerObserver& observer) override {
    if (lands_in_launch) land();
    count_call();
    Held held{sink};
    const auto hold = [&](Pass::Slot slot, std::span<const float> logits) {
      held.rows.emplace_back(slot, std::vector(logits.begin(), logits.end()));
    };
    Pass(*model_, runs).run(hold, observer);
    held_.push_back(std::move(held));
  }

  bool land() override {
    if (held_.empty()) return false;
    const Held held = std::move(held_.front());
    held_.pop_front();
    count_call();
    for (const auto& [slot, logits] : held.rows) held.sink(slot, logits);
    return true;
  }

  int calls = 0;
  std::set<int> failing_calls;
  bool lands_in_launch = false;

 private:
  struct Held {
    Pass::LogitsSink sink;
    std::vector<std::pair<Pass::Slot, std::vector<float>>> rows;
  };

  void count_call() {
    if (failing_calls.contains(calls++)) throw std::bad_alloc();
  }

  std::unique_ptr<Placement> own_ = host_placement(1);
  const Model* model_ = nullptr;
  std::deque<Held> held_;
};

TEST(StaggeredReplies, EndWholeOrWithAnErrorAfterAnyTwoFailures) {
  auto placement = std::make_unique<FailingRelay>();
  FailingRelay& relay = *placement;
  const ServedModel model("llama", {}, std::move(placement));
  const std::array requests = {request_for(words(2, 1), 6), request_for(words(2, 2), 6), request_for(words(2, 3), 6),
                               request_for(words(2, 4), 6), request_for(words(2, 5), 6), request_for(words(2, 6), 6)};
  std::array<Heard, requests.size()> alone;
  std::ranges::transform(requests, alone.begin(), [&](const auto& request) { return model.answer(request); });

  constexpr int kCalls = 6;
  for (int round = 0; round < 2 * kCalls * kCalls; ++round) {
    SCOPED_TRACE(round);
    Stepper stepper(model, {.parallel = requests.size(), .drafting = {.most_tokens = 0}});
    std::array<const Heard*, requests.size()> replies;
    std::ranges::transform(requests, replies.begin(), [&](const auto& request) { return &stepper.add(request); });
    stepper.step();  // the prompts
    relay.failing_calls = {relay.calls + round % kCalls, relay.calls + round / kCalls % kCalls};
    relay.lands_in_launch = round >= kCalls * kCalls;
    stepper.finish();

    int failed = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
      if (const std::optional<Failure>& failure = replies[i]->failure) {
        ++failed;
        EXPECT_THAT(failure->message, testing::ContainsRegex("out of memory|lost to an error"));
      } else {
        EXPECT_EQ(replies[i]->tokens, alone[i].tokens);
      }
    }
    EXPECT_GT(failed, 0);
    if (!relay.lands_in_launch) {
      EXPECT_LE(failed, 4) << "each failure ends one group of two";
    }
    EXPECT_FALSE(relay.land());
  }
}

}  // namespace
}  // namespace lockstep::test
