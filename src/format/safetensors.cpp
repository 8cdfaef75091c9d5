#include "format/safetensors.h"

#include "base/numbers.h"
#include "format/json_text.h"

namespace lockstep {
namespace {

constexpr uint64_t kMaxSafetensorsHeader = 100'000'000;  // the format's own limit

Tensor safetensors_entry(const std::string& file, const std::string& name, const nlohmann::json& entry,
                         std::span<const std::byte> data) {
  const auto dtype = entry.at("dtype").get<std::string>();
  constexpr std::array kTypes = {TensorType::F32, TensorType::F16, TensorType::BF16};
  const auto type = std::ranges::find(kTypes, dtype, [](TensorType t) { return type_info(t).name; });
  if (type == kTypes.end()) fail("{}: tensor {} has type {}; only F32, F16 and BF16 can be read", file, name, dtype);

  Tensor tensor{.name = name, .type = *type, .shape = {1, 1, 1, 1}};
  const nlohmann::json& shape = entry.at("shape");
  if (!shape.is_array() || shape.size() > tensor.shape.size()) {
    fail("{}: tensor {} needs a shape of at most four dimensions", file, name);
  }
  const int64_t available = std::ssize(data);
  int64_t size = type_info(*type).block_bytes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (!is_integer_in(shape[i], 1, available / size)) {
      fail("{}: tensor {} has shape {}, which does not fit in the file; is it complete?", file, name, shape.dump());
    }
    size *= tensor.shape[shape.size() - 1 - i] = shape[i].get<int64_t>();
  }

  const nlohmann::json& offsets = entry.at("data_offsets");
  if (offsets.size() != 2 || !is_integer_in(offsets.at(0), 0, available) ||
      !is_integer_in(offsets.at(1), 0, available)) {
    fail("{}: tensor {} lies outside the file; is it complete?", file, name);
  }
  const auto begin = offsets[0].get<int64_t>();
  const int64_t stored = offsets[1].get<int64_t>() - begin;
  if (stored != size) fail("{}: tensor {} has {} bytes, but its shape needs {}", file, name, stored, size);
  tensor.bytes = data.subspan(begin, size);
  return tensor;
}

}  // namespace

Safetensors::Safetensors(const std::filesystem::path& path) : file_(path) {
  const std::string file = path.string();
  const auto bytes = file_.bytes();
  if (bytes.size() < sizeof(uint64_t)) fail("{} is too short to be a safetensors file", file);
  const auto header_size = load_unaligned<uint64_t>(bytes.data());
  const auto rest = bytes.subspan(sizeof(uint64_t));
  if (header_size > std::min<uint64_t>(rest.size(), kMaxSafetensorsHeader)) {
    fail("{} is not a whole safetensors file: it claims a header of {} bytes", file, header_size);
  }
  with_json({reinterpret_cast<const char*>(rest.data()), header_size}, file, [&](const nlohmann::json& header) {
    for (const auto& [name, entry] : header.get_ref<const nlohmann::json::object_t&>()) {
      if (name != "__metadata__") tensors_.push_back(safetensors_entry(file, name, entry, rest.subspan(header_size)));
    }
  });

  std::ranges::sort(tensors_, {}, [](const Tensor& tensor) { return tensor.bytes.data(); });
  for (size_t i = 1; i < tensors_.size(); ++i) {
    const Tensor& before = tensors_[i - 1];
    if (before.bytes.data() + before.bytes.size() > tensors_[i].bytes.data()) {
      fail("{}: tensors {} and {} overlap", file, before.name, tensors_[i].name);
    }
  }
}

}  // namespace lockstep
