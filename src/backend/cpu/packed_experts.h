#pragma once

#include <vector>

#include "backend/cpu/cpu_device.h"

namespace lockstep {

// One layer's experts in host memory, in the packed layout. An expert takes memory from when it is first packed.
class PackedExperts {
 public:
  PackedExperts(CpuDevice& device, const ExpertSources& sources);

  const ExpertLayout& layout() const { return layout_; }
  int64_t count() const { return std::ssize(packed_); }
  int64_t expert_bytes() const { return layout_.bytes; }
  std::span<std::byte> storage() const { return storage_; }  // whole pages

  void pack(std::span<const int32_t> experts);  // those that are not packed yet
  void pack_all();
  const std::byte* expert(int32_t index) const {
    assert(packed_[index]);
    return storage_.data() + index * layout_.bytes;
  }

 private:
  CpuDevice& device_;
  ExpertSources sources_;
  ExpertLayout layout_;
  Buffer buffer_;
  std::span<std::byte> storage_;
  std::vector<bool> packed_;
};

}  // namespace lockstep
