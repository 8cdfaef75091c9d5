#pragma once

#include <filesystem>
#include <vector>

#include "base/mapped_file.h"
#include "format/gguf.h"

namespace lockstep {

// A safetensors file of F32, F16 and BF16 tensors, mapped read-only. As in GGUF, shapes start with the fastest
// dimension, which is the reverse of the file's order.
class Safetensors {
 public:
  explicit Safetensors(const std::filesystem::path& path);

  std::span<const Tensor> tensors() const { return tensors_; }

 private:
  MappedFile file_;
  std::vector<Tensor> tensors_;
};

}  // namespace lockstep
