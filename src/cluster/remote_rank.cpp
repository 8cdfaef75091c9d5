#include "cluster/remote_rank.h"

#include <cstring>

#include "backend/forwarding_device.h"
#include "backend/transfer.h"
#include "base/error.h"

namespace lockstep {
namespace {

// An address is the rank, the page and the offset. No two are equal, and none can be read by mistake.
constexpr int kOffsetBits = 28;
constexpr int kPageBits = 26;

constexpr int64_t kLongestOrders = 1 << 20;

int64_t page_at(const void* address) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) >> kOffsetBits) % (int64_t{1} << kPageBits);
}

int64_t offset_at(const void* address) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) % (uintptr_t{1} << kOffsetBits));
}

}  // namespace

class RemoteRank::Memory : public ForwardingDevice {
 public:
  Memory(RemoteRank& rank, int device) : ForwardingDevice(rank.absent_), owner(rank), device_(device) {}

  std::string name() const override { return fmt::format("rank {}", owner.rank_); }
  Buffer allocate(int64_t bytes) override { return owner.allocate(device_, bytes); }

  void upload(const void* host, void* to, int64_t bytes) override {
    std::memcpy(owner.order_at(Order::Upload, to, bytes).room(bytes), host, bytes);
  }
  void download(const void* from, void* host, int64_t bytes) override {
    owner.ask(Order::Download).numbers(page_at(from), offset_at(from), bytes);
    std::memcpy(host, owner.reply().bytes(bytes), bytes);
  }
  void copy_bytes(const void* from, void* to, int64_t bytes) override {
    owner.order_at(Order::Copy, from, bytes).numbers(page_at(to), offset_at(to));
  }

  RemoteRank& owner;

 private:
  int device_;
};

MessageWriter& RemoteRank::order(Order kind) {
  if (orders_.size() > kLongestOrders) {
    mailbox_.wait_until_unsent(4 * kLongestOrders);  // or a restored state would pile up here
    flush();
  }
  const std::lock_guard lock(released_mutex_);
  for (const int64_t page : released_) orders_.numbers(Order::Release, page);
  free_pages_.append_range(released_);
  released_.clear();
  return orders_.numbers(kind);
}

MessageWriter& RemoteRank::order_at(Order kind, const void* address, int64_t bytes) {
  return order(kind).numbers(page_at(address), offset_at(address), bytes);
}

MessageWriter& RemoteRank::ask(Order kind) {
  ++owed_replies_;
  return order(kind);
}

void RemoteRank::flush() {
  if (orders_.size() > 0) mailbox_.send(rank_, Channel::Orders, orders_);
}

MessageReader RemoteRank::reply() {
  flush();
  assert(owed_replies_ > 0);
  while (--owed_replies_ > 0) mailbox_.receive(rank_, Channel::Replies);
  MessageReader message = mailbox_.receive(rank_, Channel::Replies);
  if (const std::string error = message.text(); !error.empty()) fail("rank {}: {}", rank_, error);
  return message;
}

Device& RemoteRank::memory(int device) {
  std::unique_ptr<Device>& memory = memories_[device];
  if (!memory) memory = std::make_unique<Memory>(*this, device);
  return *memory;
}

Buffer RemoteRank::allocate(int device, int64_t bytes) {
  assert(bytes < (int64_t{1} << kOffsetBits) && std::ssize(predecessors_) < (int64_t{1} << kPageBits));
  MessageWriter& message = order(Order::Allocate);
  if (free_pages_.empty()) {
    free_pages_.push_back(std::ssize(predecessors_));
    predecessors_.push_back(-1);
  }
  const int64_t page = free_pages_.back();
  free_pages_.pop_back();
  message.numbers(page, device, bytes);
  const uintptr_t address = (static_cast<uintptr_t>(rank_) << kPageBits | page) << kOffsetBits;
  return {reinterpret_cast<std::byte*>(address), [this, page](std::byte*) {  // NOLINT(performance-no-int-to-ptr)
            const std::lock_guard lock(released_mutex_);
            released_.push_back(page);
          }};
}

void RemoteRank::transfer(Device& from, const void* source, Device& to, void* target, int64_t bytes) {
  const auto* remote = dynamic_cast<Memory*>(&from);
  if (remote == nullptr) return transfer_bytes(from, source, to, target, bytes);
  RemoteRank& receiver = dynamic_cast<Memory&>(to).owner;
  if (&remote->owner == &receiver) return to.copy_bytes(source, target, bytes);
  remote->owner.order_at(Order::SendRows, source, bytes).numbers(receiver.rank_);
  receiver.order_at(Order::ReceiveRows, target, bytes).numbers(remote->owner.rank_);
}

void RemoteRank::write_pages(MessageWriter& message, std::span<std::byte* const> pages) {
  message.numbers(pages.size());
  if (pages.empty()) return;
  for (size_t i = 1; i < pages.size(); ++i) {
    const int64_t page = page_at(pages[i]);
    const int64_t predecessor = page_at(pages[i - 1]);
    if (std::exchange(predecessors_[page], predecessor) != predecessor) message.numbers(true, page, predecessor);
  }
  message.numbers(false, page_at(pages.back()));
}

}  // namespace lockstep
