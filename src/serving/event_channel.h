#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "serving/generation.h"

namespace lockstep {

// Carries events from the engine's thread to one client, and the client's leaving back. A slow client holds up nobody.
class EventChannel {
 public:
  void send(GenerationEvent event);
  std::optional<GenerationEvent> receive(std::chrono::milliseconds timeout);

  void cancel() { cancelled_ = true; }
  bool cancelled() const { return cancelled_; }

 private:
  std::mutex mutex_;
  std::condition_variable sent_;
  std::deque<GenerationEvent> events_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace lockstep
