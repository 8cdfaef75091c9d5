#include "base/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace lockstep {
namespace {

// Longer than the gaps between the operations of one token, sampling included.
constexpr std::chrono::microseconds kSpinTime{1000};

// Waits a moment. Yielding lets a thread that holds a task run where there are more threads than cores.
void relax(int64_t round) {
  if (round % 64 == 63) return std::this_thread::yield();
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int worker = 1; worker < threads; ++worker) workers_.emplace_back([this, worker] { work(worker); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++wake_ups_;
  wake_ups_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::dispatch(int64_t count, const void* task, Call call, const Errand& errand) {
  if (count <= 1 || workers_.empty()) {
    if (errand) errand();
    for (int64_t index = 0; index < count; ++index) call(task, index, 0);
    return;
  }
  task_ = task;
  call_ = call;
  count_ = count;
  unfinished_ = count;
  unclaimed_ = count;
  if (sleepers_ > 0) {
    ++wake_ups_;
    wake_ups_.notify_all();
  }
  try {
    if (errand) errand();
  } catch (...) {
    keep_failure();
  }
  take_tasks(0);
  for (int64_t round = 0; unfinished_ > 0; ++round) relax(round);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::keep_failure() {
  const std::lock_guard lock(failure_mutex_);
  if (!failure_) failure_ = std::current_exception();
}

// The run cannot end before these tasks are reported, so all of them belong to it.
void ThreadPool::take_tasks(int worker) {
  int64_t taken = 0;
  for (int64_t left = unclaimed_--; left > 0; left = unclaimed_--, ++taken) {
    try {
      call_(task_, count_ - left, worker);
    } catch (...) {
      keep_failure();
    }
  }
  if (taken > 0) unfinished_ -= taken;
}

void ThreadPool::work(int worker) {
  using Clock = std::chrono::steady_clock;
  while (!stopping_) {
    take_tasks(worker);
    const auto deadline = Clock::now() + kSpinTime;
    for (int64_t round = 0; unclaimed_ <= 0 && !stopping_; ++round) {
      relax(round);
      if (round % 64 != 63 || Clock::now() < deadline) continue;
      const uint32_t seen = wake_ups_;
      ++sleepers_;
      if (unclaimed_ <= 0 && !stopping_) wake_ups_.wait(seen);
      --sleepers_;
      break;
    }
  }
}

}  // namespace lockstep
