#include "serving/scheduler.h"

#include <fmt/base.h>

#include <future>

#include "base/error.h"
#include "serving/batch.h"

namespace lockstep {
namespace {

// How often an idle engine looks whether the disk has caught up, while it has rows left to hand over.
constexpr auto kBacklogInterval = std::chrono::milliseconds(10);

Failure stopping() { return {Failure::Kind::Stopping, "the server is stopping"}; }

Failure overflow(int64_t prompt_tokens, int64_t context_tokens) {
  Failure failure{Failure::Kind::ContextOverflow, "", prompt_tokens, context_tokens};
  fmt::format_to(
      std::back_inserter(failure.message),
      "a prompt of {} tokens leaves no room for a reply in the context of {}; shorten it or raise --ctx-size",
      prompt_tokens, context_tokens);
  return failure;
}

}  // namespace

// The engine's thread, and what it shares with the clients'.
class Scheduler::Loop {
 public:
  Loop(const Engine& engine, const Tokenizer& tokenizer, const SchedulerOptions& options)
      : engine_(engine),
        tokenizer_(tokenizer),
        options_(options),
        batch_(engine, options,
               [this] {
                 const std::lock_guard lock(mutex_);
                 return is_needed();
               }),
        slots_(batch_.slots()),
        thread_([this] { run(); }) {}

  std::optional<Failure> enqueue(GenerationRequest request, const std::shared_ptr<EventChannel>& channel) {
    std::optional<Failure> refusal = try_to_enqueue(std::move(request), channel);
    if (refusal) ++refused_;
    return refusal;
  }

  template <class Work>
  auto between_steps(const Work& work) {
    std::packaged_task<decltype(work(batch_))()> call([&] {
      auto result = work(batch_);
      publish();
      return result;
    });
    auto result = call.get_future();
    {
      const std::lock_guard lock(mutex_);
      if (stopping_) fail("{}", stopping().message);
      errands_.emplace_back(std::move(call));
    }
    wake_.notify_one();
    return result.get();
  }

  void stop() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    std::call_once(joined_, [&] { thread_.join(); });
  }

  SchedulerMetrics metrics() const {
    const std::lock_guard lock(mutex_);
    SchedulerMetrics metrics = metrics_;
    metrics.failed_requests += refused_;
    metrics.cancelled_requests += left_the_queue_;
    metrics.waiting_requests = std::ssize(waiting_);
    metrics.disk_cache_bytes = batch_.cache().disk_bytes();
    return metrics;
  }

  std::vector<SlotStatus> slots() const {
    const std::lock_guard lock(mutex_);
    return slots_;
  }

 private:
  using Errands = std::vector<std::packaged_task<void()>>;

  void run() {
    for (bool has_backlog = false; wait_for_work(has_backlog);) {
      deliver(batch_.retire());  // first, so that a retry finds what its cancelled request has read
      run_errands();
      admit();
      batch_.step();
      deliver(batch_.retire());
      has_backlog = batch_.cache().pump();
    }
    run_errands();
    batch_.fail_all(stopping());
    deliver(batch_.retire());
    turn_away_waiting();
    batch_.cache().flush();
  }

  // Returns false when it is time to stop.
  bool wait_for_work(bool has_backlog) {
    std::unique_lock lock(mutex_);
    const auto has_work = [&] { return batch_.size() > 0 || is_needed(); };
    while (is_preparing_ && !has_backlog && !has_work()) {
      lock.unlock();
      is_preparing_ = prepare_some();
      lock.lock();
    }
    if (has_backlog) {
      wake_.wait_for(lock, kBacklogInterval, has_work);
    } else {
      wake_.wait(lock, has_work);
    }
    return !stopping_;
  }

  // Spares later requests the experts' first use. What fails here is left for the request that needs it to report.
  bool prepare_some() const {
    try {
      return engine_.model().placement().prepare_some();
    } catch (const std::exception&) {
      return false;
    }
  }

  void run_errands() {
    std::unique_lock lock(mutex_);
    Errands errands = std::exchange(errands_, {});
    lock.unlock();
    for (auto& errand : errands) errand();
  }

  void admit() {
    const std::lock_guard lock(mutex_);
    drop_cancelled();
    for (; !waiting_.empty() && batch_.size() < options_.parallel; waiting_.pop_front()) {
      batch_.add(std::move(waiting_.front()));
    }
    copy_status();
  }

  // A client that has its last event also sees it counted.
  void deliver(const Batch::Tasks& retired) {
    publish();
    for (const auto& task : retired) {
      if (task->outcome) task->channel().send(std::move(*task->outcome));
    }
  }

  void publish() {
    const std::lock_guard lock(mutex_);
    copy_status();
  }

  void turn_away_waiting() {
    const std::lock_guard lock(mutex_);
    refused_ += std::ssize(waiting_);
    for (const auto& task : std::exchange(waiting_, {})) task->channel().send(stopping());
  }

  std::optional<Failure> try_to_enqueue(GenerationRequest request, const std::shared_ptr<EventChannel>& channel) {
    const int64_t context = engine_.options().context_tokens;
    const int64_t length = std::ssize(request.prompt);
    if (length + (request.most_tokens != 0) > context) return overflow(length, context);
    std::unique_ptr<Task> task;
    try {
      if (request.slot != -1) batch_.check_slot(request.slot);
      task = std::make_unique<Task>(engine_, tokenizer_, std::move(request), options_.drafting, channel);
    } catch (const Error& error) {
      return Failure{Failure::Kind::BadRequest, error.what()};
    }

    const std::lock_guard lock(mutex_);
    if (stopping_) return stopping();
    drop_cancelled();
    if (std::ssize(waiting_) + metrics_.running_requests >= options_.parallel + options_.queue_length) {
      return Failure{Failure::Kind::QueueFull, "the queue of requests is full; try again later"};
    }
    waiting_.push_back(std::move(task));
    wake_.notify_one();
    return {};
  }

  // These three are called with the mutex held.
  bool is_needed() const { return stopping_ || !waiting_.empty() || !errands_.empty(); }
  void drop_cancelled() {
    left_the_queue_ +=
        static_cast<int64_t>(std::erase_if(waiting_, [](const auto& task) { return task->channel().cancelled(); }));
  }
  void copy_status() {
    metrics_ = batch_.metrics();
    slots_ = batch_.slots();
  }

  const Engine& engine_;
  const Tokenizer tokenizer_;
  const SchedulerOptions options_;
  Batch batch_;
  bool is_preparing_ = true;
  std::atomic<int64_t> refused_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::unique_ptr<Task>> waiting_;
  Errands errands_;
  SchedulerMetrics metrics_;
  std::vector<SlotStatus> slots_;
  int64_t left_the_queue_ = 0;
  bool stopping_ = false;

  std::once_flag joined_;
  std::thread thread_;
};

Scheduler::Scheduler(const Engine& engine, const Tokenizer& tokenizer, const SchedulerOptions& options) {
  assert(options.parallel > 0 && options.queue_length >= 0);
  loop_ = std::make_unique<Loop>(engine, tokenizer, options);
}

Scheduler::~Scheduler() { stop(); }

Generation Scheduler::submit(GenerationRequest request) {
  const auto channel = std::make_shared<EventChannel>();
  return Generation(channel, loop_->enqueue(std::move(request), channel));
}

void Scheduler::stop() { loop_->stop(); }

SchedulerMetrics Scheduler::metrics() const { return loop_->metrics(); }

std::vector<SlotStatus> Scheduler::slots() const { return loop_->slots(); }

SlotTransfer Scheduler::save_slot(int slot, const std::filesystem::path& file) {
  return loop_->between_steps([&](Batch& batch) { return batch.save_slot(slot, file); });
}

SlotTransfer Scheduler::restore_slot(int slot, const std::filesystem::path& file) {
  return loop_->between_steps([&](Batch& batch) { return batch.restore_slot(slot, file); });
}

int64_t Scheduler::erase_slot(int slot) {
  return loop_->between_steps([&](Batch& batch) { return batch.erase_slot(slot); });
}

}  // namespace lockstep
