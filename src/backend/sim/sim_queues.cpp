#include "backend/sim/sim_queues.h"

namespace lockstep {

void SimQueues::add(Queue queue, std::function<void()> work) {
  line(queue).waiting.push_back(std::move(work));
  let_time_pass();
}

void SimQueues::retire(const Buffer& memory) {
  for (Line& each : lines_) {
    if (!each.waiting.empty()) each.waiting.emplace_back([memory] {});
  }
}

bool SimQueues::reached(Mark mark) {
  let_time_pass();
  return line(mark.queue).done >= mark.serial;
}

void SimQueues::wait(Mark mark) {
  Line& awaited = line(mark.queue);
  while (awaited.done < mark.serial) {
    const std::function<void()> work = std::move(awaited.waiting.front());
    awaited.waiting.pop_front();
    ++awaited.done;
    work();
  }
}

void SimQueues::drain() {
  wait(mark(Queue::Copies));
  wait(mark(Queue::Operations));
}

void SimQueues::let_time_pass() {
  if (random_() % 4 != 0) return;
  const Queue queue = random_() % 2 == 0 ? Queue::Operations : Queue::Copies;
  wait({queue, line(queue).done + random_() % (line(queue).waiting.size() + 1)});
}

}  // namespace lockstep
