#include "base/thread_pool.h"

#include <algorithm>

#include "support/errors.h"

namespace lockstep {
namespace {

TEST(ThreadPool, RunsEachTaskOnceWithAWorkerOfItsOwn) {
  for (const int threads : {1, 2, 9}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<int>> busy(threads);
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> runs(round % 23);
      pool.run(std::ssize(runs), [&](int64_t index, int worker) {
        runs[index] += ++busy[worker];
        --busy[worker];
      });
      ASSERT_EQ(std::ranges::count(runs, 1), std::ssize(runs));
    }
  }
}

TEST(ThreadPool, RethrowsATasksErrorAndGoesOn) {
  ThreadPool pool(3);
  EXPECT_ERROR(pool.run(50,
                        [](int64_t index, int) {
                          if (index == 31) fail("task {}", index);
                        }),
               "task 31");
  std::atomic<int> count = 0;
  pool.run(50, [&](int64_t, int) { ++count; });
  EXPECT_EQ(count, 50);
}

TEST(ThreadPool, RunsTheErrandOnTheCallerWhileTheOthersWork) {
  ThreadPool pool(3);
  std::atomic<int> done = 0;
  const auto task = [&](int64_t, int) { ++done; };
  const auto errand = [&, caller = std::this_thread::get_id()] {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    while (done < 20) std::this_thread::yield();
    fail("the errand");
  };
  EXPECT_ERROR(pool.run(20, task, errand), "the errand");
  EXPECT_ERROR(pool.run(0, task, errand), "the errand");
  EXPECT_EQ(done, 20);
}

TEST(ThreadPool, WakesWorkersThatFellAsleep) {
  ThreadPool pool(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::atomic<int> arrived = 0;
  pool.run(2, [&](int64_t, int) {  // neither task ends until both have begun
    for (++arrived; arrived < 2;) std::this_thread::yield();
  });
  EXPECT_EQ(arrived, 2);
}

}  // namespace
}  // namespace lockstep
