#include "cluster/worker.h"

#include "base/error.h"
#include "base/failure_text.h"
#include "cluster/lent_pass.h"
#include "planner/stage_placement.h"
#include "state/fingerprint.h"

namespace lockstep {
namespace {

class Worker {
 public:
  Worker(Mailbox& mailbox, PlanOptions options, const ModelFinder& find_model)
      : mailbox_(mailbox), options_(std::move(options)), find_model_(find_model), pages_(mailbox) {}

  void run() {
    while (true) {
      if (prepares_when_idle_) prepare_until_ordered();
      MessageReader orders = mailbox_.receive(0, Channel::Orders);
      while (!orders.at_end()) {
        const auto order = orders.number<Order>();
        if (order == Order::Quit) return;
        carry_out(order, orders);
      }
    }
  }

 private:
  using Answer = void (Worker::*)(MessageReader& order, MessageWriter& reply);

  void carry_out(Order order, MessageReader& message) {
    switch (order) {
      case Order::Introduce:
        return answer(&Worker::introduce, message);
      case Order::Plan:
        return answer(&Worker::plan, message);
      case Order::Fit:
        return answer(&Worker::fit, message);
      case Order::Load:
        return answer(&Worker::load, message);
      case Order::PrepareExperts:
        return answer(&Worker::prepare_experts, message);
      case Order::PrepareWhenIdle:
        prepares_when_idle_ = true;
        return;
      case Order::Unload:
        prepares_when_idle_ = false;
        model_.reset();
        return placement_.reset();
      case Order::BeginPass:
        pass_ = std::make_unique<BorrowedPass>(mailbox_, *model_, placement_->stage(), message);
        return;
      case Order::RunLayer:
        return pass_->run_layer(message, pages_);
      case Order::EndPass:
        pass_->end();
        return pass_.reset();
      default:
        return pages_.carry_out(order, message, placement_->own());
    }
  }

  void answer(Answer write, MessageReader& order) {
    MessageWriter reply;
    try {
      (this->*write)(order, reply.text(""));
    } catch (const std::exception& error) {
      reply = {};
      reply.text(failure_text(error));
    }
    mailbox_.send(0, Channel::Replies, reply);
  }

  void introduce(MessageReader& /*order*/, MessageWriter& reply) {
    file_ = std::make_unique<Gguf>(find_model_());
    const Fingerprint model = fingerprint_of(*file_);
    reply.text(version_text()).numbers(model[0], model[1]).text(file_->path().string()).text(machine_name());
    reply.numbers(lasting_memory(options_.machine));
  }

  void plan(MessageReader& order, MessageWriter& reply) {
    Stage& stage = options_.constraints.stage;
    order.read(stage.first, stage.end, stage.layers, options_.takes_fewer_sequences);
    stage.processes = mailbox_.ranks();
    options_.set_workload(read_workload(order));
    plan_ = options_.plan(*file_, [&](const std::string& note) { reply.numbers(true).text(note); });
    reply.numbers(false)
        .text(plan_.refusal)
        .numbers(plan_.workload.context_tokens, plan_.workload.chunk_tokens, plan_.workload.sequences);
  }

  void fit(MessageReader& order, MessageWriter& reply) {
    plan_ = refit_experts(*file_, plan_, read_workload(order));
    StageReport(plan_).write(reply);
  }

  void load(MessageReader& order, MessageWriter& reply) {
    plan_.machine.threads = std::max(1, options_.thread_count() + order.number<int>());
    CacheTypes cache_types;
    order.read(cache_types.keys, cache_types.values);
    placement_ = std::make_unique<StagePlacement<>>(open_plan(plan_));
    model_ = std::make_unique<Model>(*file_, *placement_, cache_types);
    const Stage& stage = placement_->stage();
    for (int layer = stage.first; layer < stage.end; ++layer) reply.text(placement_->arithmetic(layer));
  }

  void prepare_experts(MessageReader& /*order*/, MessageWriter& /*reply*/) { model_->prepare_experts(); }

  void prepare_until_ordered() {
    // Longer than the wait for the next token of a reply.
    constexpr std::chrono::seconds kIdleAfter{1};
    if (mailbox_.arrives_within(kIdleAfter, 0, Channel::Orders)) return;
    while (prepares_when_idle_ && !mailbox_.arrives_within({}, 0, Channel::Orders))
      prepares_when_idle_ = placement_->prepare_some();
  }

  Mailbox& mailbox_;
  PlanOptions options_;
  const ModelFinder& find_model_;
  std::unique_ptr<Gguf> file_;
  Plan plan_;
  std::unique_ptr<StagePlacement<>> placement_;
  std::unique_ptr<Model> model_;
  RankPages pages_;
  std::unique_ptr<BorrowedPass> pass_;
  bool prepares_when_idle_ = false;
};

}  // namespace

void work_for_leader(Mailbox& mailbox, const PlanOptions& options, const ModelFinder& find_model) {
  try {
    Worker(mailbox, options, find_model).run();
  } catch (const std::exception& error) {
    fail("rank {}: {}", mailbox.rank(), failure_text(error));
  }
}

}  // namespace lockstep
