#include "backend/scratch.h"

#include <algorithm>

#include "backend/device.h"

namespace lockstep {

void Scratch::reserve(int64_t bytes) { peak_ = std::max(peak_, bytes); }

std::byte* Scratch::take_bytes(int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  if (used_ == 0 && peak_ > capacity_) {
    stack_.reset();
    capacity_ = 0;
    stack_ = device_.allocate(peak_);
    capacity_ = peak_;
  }
  const bool fits = used_ + bytes <= capacity_;
  if (!fits) overflow_.push_back({used_, device_.allocate(bytes)});
  std::byte* taken = fits ? stack_.get() + used_ : overflow_.back().buffer.get();
  used_ += bytes;
  peak_ = std::max(peak_, used_);
  return taken;
}

void Scratch::rewind(int64_t mark) {
  while (!overflow_.empty() && overflow_.back().offset >= mark) overflow_.pop_back();
  used_ = mark;
}

}  // namespace lockstep
