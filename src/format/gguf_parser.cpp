#include "format/gguf_parser.h"

#include <algorithm>
#include <bit>
#include <fstream>
#include <type_traits>

#include "base/ascii.h"
#include "base/error.h"
#include "base/numbers.h"
#include "format/gguf_layout.h"
#include "format/interleaved_rows.h"

namespace lockstep {
namespace {

// Real headers are under 20 MiB. The limit keeps a damaged count in a huge file from exhausting memory.
constexpr uint64_t kMaxHeaderBytes = 128 << 20;
// No product of this and a type's block size overflows.
constexpr uint64_t kMaxTensorValues = uint64_t{1} << 54;
constexpr int kMaxArrayDepth = 16;

constexpr std::string_view kShortFileRemedy = "it is cut short or damaged, so download it again";

class HeaderCursor {
 public:
  explicit HeaderCursor(std::span<const std::byte> file) : file_(file) {}

  int64_t position() const { return position_; }

  // Throws unless `count` items of at least `item_bytes` each can follow.
  void require(uint64_t count, uint64_t item_bytes) const {
    if (count > (file_.size() - position_) / item_bytes) {
      fail("the file ends inside its header, after {} bytes; {}", file_.size(), kShortFileRemedy);
    }
    if (count > (kMaxHeaderBytes - position_) / item_bytes) {
      fail("the header is damaged or larger than the limit of {} MiB", kMaxHeaderBytes >> 20);
    }
  }

  template <class T>
  T read() {
    if constexpr (std::is_same_v<T, std::string_view>) {
      const auto length = read<uint64_t>();
      return {reinterpret_cast<const char*>(take(length)), length};
    } else {
      return load_unaligned<T>(take(sizeof(T)));
    }
  }

 private:
  const std::byte* take(uint64_t bytes) {
    require(bytes, 1);
    position_ += bytes;
    return file_.data() + position_ - bytes;
  }

  std::span<const std::byte> file_;
  uint64_t position_ = 0;
};

void check_magic(std::span<const std::byte> file) {
  const std::string_view start(reinterpret_cast<const char*>(file.data()), std::min<size_t>(file.size(), 256));
  if (start.empty()) fail("the file is empty; download it again");
  if (start.starts_with(kGgufMagic) || kGgufMagic.starts_with(start)) return;
  if (start.starts_with("tjgg") || start.starts_with("fmgg") || start.starts_with("lmgg")) {
    fail("this is a GGML or GGJT file, the format before GGUF; get a GGUF file of the model");
  }
  if (start.starts_with("version https://git-lfs")) {
    fail("this is a Git LFS pointer, not the model itself; run `git lfs pull` or download the file");
  }
  if (without_leading(start).starts_with('<')) {
    fail("this is an HTML page, not a model; download the file itself, not the page that shows it");
  }
  fail("this is not a GGUF file: it starts with {:?}", start.substr(0, kGgufMagic.size()));
}

void check_version(uint32_t version) {
  if (version == 2 || version == 3) return;
  if (version == 1) fail("GGUF version 1 is not supported; get a newer conversion of the model");
  if (const uint32_t swapped = std::byteswap(version); swapped >= 1 && swapped <= 3) {
    fail("this is a big-endian GGUF file; get the little-endian one");
  }
  fail("GGUF version {} is not supported, only 2 and 3", version);
}

// An array of arrays is passed over, and gives nothing: the format allows it, but no key that we read holds one.
std::optional<Value> read_value(HeaderCursor& cursor, ValueType type, int depth = 0) {
  Value value{.type = type};
  uint64_t count = 1;
  if (value.type == ValueType::Array) {
    value.is_array = true;
    value.type = cursor.read<ValueType>();
    count = cursor.read<uint64_t>();
  }
  if (value.type == ValueType::Array) {
    if (depth == kMaxArrayDepth) fail("the metadata has arrays nested deeper than the limit of {}", kMaxArrayDepth);
    for (uint64_t i = 0; i < count; ++i) read_value(cursor, ValueType::Array, depth + 1);
    return std::nullopt;
  }
  visit_value_type(value.type, [&]<class Stored, class Held>(Stored, const Held&) {
    cursor.require(count, std::is_arithmetic_v<Stored> ? sizeof(Stored) : sizeof(uint64_t));
    auto& items = value.items.emplace<std::vector<Held>>();
    items.reserve(count);
    for (uint64_t i = 0; i < count; ++i) items.emplace_back(cursor.read<Stored>());
  });
  return value;
}

TensorType known_type(uint32_t id, std::string_view tensor) {
  if (const auto type = type_from_id(id)) return *type;
  if (const auto name = ik_type_name(id)) {
    fail("tensor {:.100?} has ik_llama.cpp's type {} (id {}), which is not supported; get a file made for llama.cpp",
         tensor, *name, id);
  }
  if (id >= 31 && id <= 33) {
    fail("tensor {:.100?} has type id {}, a layout of Q4_0 for ARM that GGUF has withdrawn; get the plain Q4_0 file",
         tensor, id);
  }
  fail("tensor {:.100?} has the unknown type id {}; the file is damaged or made for another program", tensor, id);
}

struct TensorEntry {
  Tensor tensor;
  uint64_t offset;  // from the start of the data section
};

TensorEntry read_tensor_entry(HeaderCursor& cursor) {
  Tensor tensor{.name = std::string(cursor.read<std::string_view>()), .shape = {1, 1, 1, 1}};
  const auto rank = cursor.read<uint32_t>();
  if (rank > tensor.shape.size()) fail("tensor {:.100?} has {} dimensions, but the limit is 4", tensor.name, rank);
  uint64_t values = 1;
  for (uint32_t d = 0; d < rank; ++d) {
    const auto length = cursor.read<uint64_t>();
    if (length == 0 || length > kMaxTensorValues / values) {
      fail("tensor {:.100?} has the impossible length {} in dimension {}", tensor.name, length, d);
    }
    values *= length;
    tensor.shape[d] = static_cast<int64_t>(length);
  }
  const auto id = cursor.read<uint32_t>();
  const std::optional<InterleavedType> interleaved = interleaved_type_from_id(id);
  tensor.type = interleaved ? interleaved->plain : known_type(id, tensor.name);
  tensor.band_rows = interleaved ? interleaved->band_rows : 1;
  if (tensor.shape[1] % tensor.band_rows != 0) {
    fail("tensor {:.100?} has {} rows, but {} needs a multiple of {}", tensor.name, tensor.shape[1], tensor.type_name(),
         tensor.band_rows);
  }
  if (const TypeInfo& info = type_info(tensor.type); tensor.columns() % info.block_values != 0) {
    fail("tensor {:.100?} has rows of {} values, but {} needs a multiple of {}", tensor.name, tensor.columns(),
         info.name, info.block_values);
  }
  return {std::move(tensor), cursor.read<uint64_t>()};
}

uint64_t bytes_as(TensorType type, const Tensor& tensor) { return row_bytes(type, tensor.columns()) * tensor.rows(); }

// Type id 43 has two meanings. The right one fills the tensor's room, but for padding.
TensorType eight_bit_float_type(const Tensor& tensor, uint64_t room, uint64_t alignment) {
  const auto fills = [&](TensorType type) {
    if (tensor.columns() % type_info(type).block_values != 0) return false;
    return bytes_as(type, tensor) <= room && room - bytes_as(type, tensor) < alignment;
  };
  const bool scaled = fills(TensorType::MXFP8);
  if (scaled == fills(TensorType::F8_E4M3)) {
    fail("tensor {:.100?} has type id 43, but its {} bytes fit {}", tensor.name, room,
         scaled ? "both F8_E4M3 and MXFP8" : "neither F8_E4M3 nor MXFP8; the file may be cut short");
  }
  return scaled ? TensorType::MXFP8 : TensorType::F8_E4M3;
}

// Gives each tensor its bytes in `data`, the file's data section.
void locate_tensors(std::span<TensorEntry> entries, std::span<const std::byte> data, uint64_t alignment) {
  std::vector<TensorEntry*> by_offset;
  by_offset.reserve(entries.size());
  for (TensorEntry& entry : entries) {
    const auto& [tensor, offset] = entry;
    if (offset % alignment != 0) {
      fail("tensor {:.100?} has the offset {}, which is no multiple of {}", tensor.name, offset, alignment);
    }
    if (offset > data.size() || bytes_as(tensor.type, tensor) > data.size() - offset) {
      fail("the file ends before the end of tensor {:.100?}; {}", tensor.name, kShortFileRemedy);
    }
    by_offset.push_back(&entry);
  }
  std::ranges::sort(by_offset, {}, &TensorEntry::offset);

  for (size_t i = 0; i < by_offset.size(); ++i) {
    auto& [tensor, offset] = *by_offset[i];
    const uint64_t room = (i + 1 < by_offset.size() ? by_offset[i + 1]->offset : data.size()) - offset;
    if (tensor.type == TensorType::F8_E4M3) tensor.type = eight_bit_float_type(tensor, room, alignment);
    const uint64_t size = bytes_as(tensor.type, tensor);
    if (size > room) fail("tensors {:.100?} and {:.100?} overlap", tensor.name, by_offset[i + 1]->tensor.name);
    tensor.bytes = data.subspan(offset, size);
  }
}

}  // namespace

ParsedGguf parse_gguf(std::span<const std::byte> file) {
  check_magic(file);
  HeaderCursor cursor(file);
  cursor.read<uint32_t>();
  check_version(cursor.read<uint32_t>());
  const auto tensor_count = cursor.read<uint64_t>();
  const auto key_count = cursor.read<uint64_t>();

  constexpr uint64_t kSmallestKeyBytes = 13;
  constexpr uint64_t kSmallestTensorEntryBytes = 24;
  ParsedGguf parsed;
  cursor.require(key_count, kSmallestKeyBytes);
  for (uint64_t i = 0; i < key_count; ++i) {
    const auto key = cursor.read<std::string_view>();
    if (parsed.metadata.contains(key)) fail("the metadata key {:.100?} appears twice", key);
    if (auto value = read_value(cursor, cursor.read<ValueType>())) parsed.metadata.set(key, std::move(*value));
  }

  std::vector<TensorEntry> entries;
  cursor.require(tensor_count, kSmallestTensorEntryBytes);
  entries.reserve(tensor_count);
  for (uint64_t i = 0; i < tensor_count; ++i) entries.push_back(read_tensor_entry(cursor));

  // A file without tensors may end before the padding.
  const int64_t alignment = tensor_alignment(parsed.metadata);
  const int64_t data_start = std::min<int64_t>(round_up(cursor.position(), alignment), std::ssize(file));
  locate_tensors(entries, file.subspan(data_start), alignment);
  for (TensorEntry& entry : entries) parsed.tensors.push_back(std::move(entry.tensor));
  return parsed;
}

bool is_gguf_file(const std::filesystem::path& path) {
  std::string magic(kGgufMagic.size(), '\0');
  return std::filesystem::is_regular_file(path) && std::ifstream(path).read(magic.data(), std::ssize(magic)) &&
         magic == kGgufMagic;
}

}  // namespace lockstep
