#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/metadata.h"
#include "format/tensor_type.h"

namespace lockstep::test {

struct OwnedTensor {
  std::string name;
  TensorType type;
  std::vector<int64_t> shape;  // fastest dimension first; a loaded tensor has no trailing ones
  std::vector<std::byte> bytes;

  std::vector<float> floats() const;
};

// `type` is F32, F16, Q8_0, Q4_0 or MXFP4.
std::vector<std::byte> encode_floats(TensorType type, std::span<const float> values);

// A GGUF file in memory, for tests that need a variant of a model.
struct EditableGguf {
  EditableGguf() = default;
  explicit EditableGguf(const std::filesystem::path& path);

  bool contains(std::string_view name) const;
  OwnedTensor& tensor(std::string_view name);  // valid until the next set or erase

  // These replace a tensor of the same name, or add one at the end.
  void set(OwnedTensor tensor);
  void set_floats(std::string name, TensorType type, std::vector<int64_t> shape, std::span<const float> values);
  void erase(std::string_view name);

  void write(const std::filesystem::path& path) const;
  // Writes STEM-00001-of-0000N.gguf and so on, and returns their paths. The first part has the metadata and no tensors.
  std::vector<std::filesystem::path> write_split(const std::filesystem::path& stem, int64_t parts) const;

  Metadata metadata;
  std::vector<OwnedTensor> tensors;
};

}  // namespace lockstep::test
