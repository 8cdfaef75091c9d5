#include "backend/sim/sim_memory.h"

#include <atomic>

#include "backend/host/host_memory.h"
#include "base/error.h"
#include "base/log.h"

namespace lockstep {
namespace {

std::byte* unmapped_address(int64_t bytes) {
  constexpr int64_t kGap = 4096;  // keeps the end of one buffer from being the start of the next
  static std::atomic<uintptr_t> next = uintptr_t{1} << 54;
  const uintptr_t address = next.fetch_add(round_up(bytes, kGap) + kGap);
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// All ones is a NaN in every float type.
Buffer allocate_poisoned(int64_t bytes) {
  Buffer contents = allocate_host(bytes);
  std::memset(contents.get(), 0xFF, bytes);
  return contents;
}

}  // namespace

void SimMemory::require_room(int64_t bytes) const {
  if (bytes <= capacity_ - used_) return;
  fail("{} is out of memory: cannot allocate {} with {} of {} in use", name_, size_text(bytes), size_text(used_),
       size_text(capacity_));
}

Buffer SimMemory::allocate(int64_t bytes) {
  require_room(bytes);
  return adopt(allocate_poisoned(bytes), bytes);
}

Buffer SimMemory::adopt(Buffer contents, int64_t bytes) {
  require_room(bytes);
  std::byte* address = unmapped_address(bytes);
  const auto key = reinterpret_cast<uintptr_t>(address);
  if (contents) own_[key] = {contents.get(), static_cast<size_t>(bytes)};
  used_ += bytes;
  peak_ = std::max(peak_, used_);
  return {address, [this, key, bytes, contents = std::move(contents)](std::byte*) {
            own_.erase(key);
            used_ -= bytes;
            queues_.retire(contents);
          }};
}

Buffer SimMemory::allocate_pinned(int64_t bytes) {
  const Buffer contents = allocate_poisoned(bytes);
  const auto key = reinterpret_cast<uintptr_t>(contents.get());
  pinned_[key] = {contents.get(), static_cast<size_t>(bytes)};
  return {contents.get(), [this, key, contents](std::byte*) {
            pinned_.erase(key);
            queues_.retire(contents);
          }};
}

std::byte* SimMemory::find(const Regions& regions, const void* address, size_t bytes) const {
  const auto start = reinterpret_cast<uintptr_t>(address);
  if (auto found = regions.upper_bound(start); found != regions.begin()) {
    const auto& [base, region] = *--found;
    if (start - base + bytes <= region.bytes) return region.contents + (start - base);
  }
  fail("{} was given {} bytes at {} that are not {}", name_, bytes, address, &regions == &own_ ? "its own" : "pinned");
}

std::shared_ptr<const SimMemory::Rows> SimMemory::reach(const CachedRows& rows) const {
  const auto reached = std::make_shared<Rows>();
  for (const RowRange& range : rows.ranges) {
    std::vector<std::byte*>& pages = reached->pages[range.pages];
    while (range.count > 0 && std::ssize(pages) * kPageRows < range.first + range.count) {
      pages.push_back(reach(range.pages[pages.size()], kPageRows * cached_row_bytes(rows.type, rows.width)));
    }
  }
  for (const RowRange& range : rows.ranges) {
    reached->ranges.push_back({reached->pages[range.pages].data(), range.first, range.count});
  }
  reached->rows = {rows.type, rows.width, reached->ranges};
  return reached;
}

}  // namespace lockstep
