#pragma once

#include <array>
#include <deque>
#include <functional>
#include <random>

#include "backend/accelerator.h"

namespace lockstep {

// The two queues of a simulated accelerator. Work runs on the caller's thread, at moments drawn from a seed or when it
// is waited for, so a missing wait gives a wrong result and gives it again on the next run.
class SimQueues {
 public:
  using Queue = Accelerator::Queue;
  using Mark = Accelerator::Mark;

  explicit SimQueues(uint64_t seed) : random_(seed) {}

  void add(Queue queue, std::function<void()> work);
  // Keeps `memory` until all that is queued now has run.
  void retire(const Buffer& memory);

  Mark mark(Queue queue) const { return {queue, line(queue).done + line(queue).waiting.size()}; }
  bool reached(Mark mark);
  void wait(Mark mark);
  void drain();

 private:
  struct Line {
    std::deque<std::function<void()>> waiting;
    uint64_t done = 0;
  };

  Line& line(Queue queue) { return lines_[static_cast<int>(queue)]; }
  const Line& line(Queue queue) const { return lines_[static_cast<int>(queue)]; }
  void let_time_pass();

  std::array<Line, 2> lines_;
  std::minstd_rand random_;
};

}  // namespace lockstep
