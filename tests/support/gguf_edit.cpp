#include "support/gguf_edit.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "format/block_encoders.h"
#include "format/block_formats.h"
#include "format/gguf.h"
#include "format/gguf_writer.h"

namespace lockstep::test {
namespace {

void encode_mxfp4_block(const float* values32, std::byte* out) {
  constexpr BlockFormat kFormat = blocks::MXFP4::kFormat;
  // The largest level is 1.5 * 2^2, so the scale lies two binades under the largest value.
  const float extreme = block_extreme(values32);
  const int exponent = extreme == 0 ? 0 : std::max(std::ilogb(extreme) - 2 + 127, 0);
  const auto nearest_code = [&](float value) {
    const auto error = [&](int code) { return std::abs(kFormat.level(code) * exponent_scale(exponent) - value); };
    int best = 0;
    for (int code = 1; code < 16; ++code) best = error(code) < error(best) ? code : best;
    return best;
  };
  out[0] = static_cast<std::byte>(exponent);
  for (int i = 0; i < 16; ++i) {
    out[1 + i] = static_cast<std::byte>(nearest_code(values32[i]) | nearest_code(values32[16 + i]) << 4);
  }
}

void encode_block(TensorType type, const float* values, std::byte* out) {
  switch (type) {
    case TensorType::F32:
      return store_unaligned(out, *values);
    case TensorType::F16:
      return store_unaligned(out, float_to_half(*values));
    case TensorType::Q8_0:
      return encode_q8_0_block(values, out);
    case TensorType::Q4_0:
      return encode_q4_0_block(values, out);
    case TensorType::MXFP4:
      return encode_mxfp4_block(values, out);
    default:
      fail("there is no encoder for {}", type_info(type).name);
  }
}

int64_t value_count(std::span<const int64_t> shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

void write_owned(const std::filesystem::path& path, const Metadata& metadata, std::span<const OwnedTensor> tensors) {
  std::vector<TensorToWrite> to_write;
  for (const OwnedTensor& tensor : tensors) {
    to_write.push_back({tensor.name, tensor.type, tensor.shape, [&](const auto& sink) { sink(tensor.bytes); }});
  }
  write_gguf(path, metadata, to_write);
}

}  // namespace

std::vector<float> OwnedTensor::floats() const {
  std::vector<float> values(value_count(shape));
  decode_row(type, bytes.data(), values);
  return values;
}

std::vector<std::byte> encode_floats(TensorType type, std::span<const float> values) {
  const TypeInfo& info = type_info(type);
  std::vector<std::byte> bytes(row_bytes(type, std::ssize(values)));
  for (int64_t block = 0; block < std::ssize(values) / info.block_values; ++block) {
    encode_block(type, &values[block * info.block_values], &bytes[block * info.block_bytes]);
  }
  return bytes;
}

EditableGguf::EditableGguf(const std::filesystem::path& path) {
  const Gguf file(path);
  metadata = file.metadata();
  for (const auto* key : {"split.no", "split.count", "split.tensors.count"}) metadata.erase(key);
  for (const Tensor& tensor : file.tensors()) {
    std::vector<int64_t> shape(tensor.shape.begin(), tensor.shape.end());
    while (shape.size() > 1 && shape.back() == 1) shape.pop_back();
    tensors.push_back({tensor.name, tensor.type, shape, {tensor.bytes.begin(), tensor.bytes.end()}});
  }
}

bool EditableGguf::contains(std::string_view name) const {
  return std::ranges::contains(tensors, name, &OwnedTensor::name);
}

OwnedTensor& EditableGguf::tensor(std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &OwnedTensor::name);
  if (found == tensors.end()) fail("there is no tensor {} to edit", name);
  return *found;
}

void EditableGguf::set(OwnedTensor tensor) {
  OwnedTensor& slot = contains(tensor.name) ? this->tensor(tensor.name) : tensors.emplace_back();
  slot = std::move(tensor);
}

void EditableGguf::set_floats(std::string name, TensorType type, std::vector<int64_t> shape,
                              std::span<const float> values) {
  assert(value_count(shape) == std::ssize(values));
  set({std::move(name), type, std::move(shape), encode_floats(type, values)});
}

void EditableGguf::erase(std::string_view name) { tensors.erase(tensors.begin() + (&tensor(name) - tensors.data())); }

void EditableGguf::write(const std::filesystem::path& path) const { write_owned(path, metadata, tensors); }

std::vector<std::filesystem::path> EditableGguf::write_split(const std::filesystem::path& stem, int64_t parts) const {
  assert(parts > 1);
  std::vector<std::filesystem::path> paths;
  size_t first = 0;
  for (int64_t part = 0; part < parts; ++part) {
    Metadata keys = part == 0 ? metadata : Metadata();
    keys.set_integer("split.no", part, ValueType::U16);
    keys.set_integer("split.count", parts, ValueType::U16);
    keys.set_integer("split.tensors.count", std::ssize(tensors), ValueType::I32);
    const size_t end = tensors.size() * part / (parts - 1);
    paths.emplace_back(split_part_name(stem.string(), part, parts));
    write_owned(paths.back(), keys, std::span(tensors).subspan(first, end - first));
    first = end;
  }
  return paths;
}

}  // namespace lockstep::test
