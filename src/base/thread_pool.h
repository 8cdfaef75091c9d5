#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace lockstep {

using Errand = std::function<void()>;

// Persistent workers that take tasks from one counter. A run waits for its tasks, not for the workers, so a worker that
// the system has put aside delays nothing. Idle workers spin briefly and then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);  // the calling thread is one of them
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls task(index, worker) for each index below `count`, handed out in ascending order, and rethrows the first
  // exception. `worker` is below threads() and is not shared by tasks that run at the same time. Not reentrant.
  // The calling thread runs the errand, if there is one, while the others begin.
  template <class Task>
  void run(int64_t count, const Task& task, const Errand& errand = {}) {
    dispatch(
        count, &task,
        [](const void* self, int64_t index, int worker) { (*static_cast<const Task*>(self))(index, worker); }, errand);
  }

 private:
  using Call = void (*)(const void* task, int64_t index, int worker);

  void dispatch(int64_t count, const void* task, Call call, const Errand& errand);
  void keep_failure();
  void take_tasks(int worker);
  void work(int worker);
  void stop();

  // Read only by a thread that holds an unfinished task, during which they cannot change.
  const void* task_ = nullptr;
  Call call_ = nullptr;
  int64_t count_ = 0;

  alignas(64) std::atomic<int64_t> unclaimed_ = 0;  // claims that come too late take it below zero
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> wake_ups_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::vector<std::thread> workers_;
};

}  // namespace lockstep
