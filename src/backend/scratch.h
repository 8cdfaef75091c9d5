#pragma once

#include <vector>

#include "backend/view.h"

namespace lockstep {

class Device;

// A device's stack of temporaries. It grows to the most that was ever held at once, and then allocates no more.
class Scratch {
 public:
  // Gives back all that was taken during its life.
  class Scope {
   public:
    explicit Scope(Scratch& scratch) : scratch_(scratch), mark_(scratch.used_) {}
    ~Scope() { scratch_.rewind(mark_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Scratch& scratch_;
    int64_t mark_;
  };

  explicit Scratch(Device& device) : device_(device) {}

  template <class T>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(take_bytes(count * static_cast<int64_t>(sizeof(T))));
  }
  View view(int64_t tokens, int64_t heads, int64_t width) {
    return View::dense(take<float>(tokens * heads * width), tokens, heads, width);
  }

  // The next outermost scope starts with room for `bytes`.
  void reserve(int64_t bytes);
  int64_t peak() const { return peak_; }

 private:
  struct Overflow {
    int64_t offset;
    Buffer buffer;
  };

  std::byte* take_bytes(int64_t bytes);
  void rewind(int64_t mark);

  Device& device_;
  Buffer stack_;
  int64_t capacity_ = 0;
  int64_t used_ = 0;
  int64_t peak_ = 0;
  std::vector<Overflow> overflow_;  // what did not fit; the stack cannot move while it is in use
};

}  // namespace lockstep
