#include "serving/event_channel.h"

namespace lockstep {

void EventChannel::send(GenerationEvent event) {
  const std::lock_guard lock(mutex_);
  events_.push_back(std::move(event));
  sent_.notify_one();
}

std::optional<GenerationEvent> EventChannel::receive(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (!sent_.wait_for(lock, timeout, [&] { return !events_.empty(); })) return {};
  std::optional<GenerationEvent> event = std::move(events_.front());
  events_.pop_front();
  return event;
}

Generation::Generation(std::shared_ptr<EventChannel> channel, std::optional<Failure> refusal)
    : channel_(std::move(channel)), refusal_(std::move(refusal)) {
  if (refusal_) channel_->send(*refusal_);
}

Generation& Generation::operator=(Generation&& other) noexcept {
  const Generation replaced(std::move(*this));
  channel_ = std::move(other.channel_);
  refusal_ = std::move(other.refusal_);
  return *this;
}

Generation::~Generation() {
  if (channel_) channel_->cancel();
}

std::optional<GenerationEvent> Generation::next(std::chrono::milliseconds timeout) {
  return channel_->receive(timeout);
}

}  // namespace lockstep
