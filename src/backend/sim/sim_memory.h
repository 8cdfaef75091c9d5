#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/operations.h"
#include "backend/sim/sim_queues.h"

namespace lockstep {

// The memory of a simulated accelerator. Its addresses are not mapped, so that the host faults on them, and are never
// used twice, by this device or another. reach() turns them into host addresses, and refuses any other.
class SimMemory {
 public:
  // Cached rows in host addresses, with the arrays behind them.
  struct Rows {
    CachedRows rows;
    std::vector<RowRange> ranges;
    std::map<std::byte* const*, std::vector<std::byte*>> pages;
  };

  SimMemory(std::string name, int64_t capacity, SimQueues& queues)
      : name_(std::move(name)), capacity_(capacity), queues_(queues) {}

  Buffer allocate(int64_t bytes);  // filled with NaN
  // Counts `bytes` as taken, and gives `contents` an address. Without contents, nothing can reach them.
  Buffer adopt(Buffer contents, int64_t bytes);
  Buffer allocate_pinned(int64_t bytes);

  int64_t used() const { return used_; }
  int64_t peak() const { return peak_; }

  template <class T>
  T* reach(T* address, int64_t count) const {
    return address == nullptr || count == 0 ? nullptr : reinterpret_cast<T*>(find(own_, address, count * sizeof(T)));
  }
  template <class T>
  ArrayView<T> reach(ArrayView<T> view) const {
    view.data = reach(view.data, extent(view));
    return view;
  }
  std::shared_ptr<const Rows> reach(const CachedRows& rows) const;

  template <class T>
  void expect_pinned(const ArrayView<T>& view) const {
    if (view.tokens > 0) find(pinned_, view.data, extent(view) * sizeof(T));
  }

 private:
  struct Region {
    std::byte* contents;
    size_t bytes;
  };
  using Regions = std::map<uintptr_t, Region>;

  template <class T>
  static int64_t extent(const ArrayView<T>& view) {
    return view.tokens == 0 ? 0
                            : (view.tokens - 1) * view.token_stride + (view.heads - 1) * view.head_stride + view.width;
  }
  std::byte* find(const Regions& regions, const void* address, size_t bytes) const;
  void require_room(int64_t bytes) const;

  std::string name_;
  int64_t capacity_;
  SimQueues& queues_;
  int64_t used_ = 0;
  int64_t peak_ = 0;
  Regions own_;
  Regions pinned_;
};

}  // namespace lockstep
