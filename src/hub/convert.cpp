#include "hub/convert.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/numbers.h"
#include "base/progress.h"
#include "format/block_encoders.h"
#include "format/gguf_writer.h"
#include "format/safetensors.h"
#include "hub/checkpoint.h"
#include "hub/disk.h"
#include "hub/generation_keys.h"
#include "hub/tensor_plan.h"
#include "hub/vocabulary_keys.h"

namespace lockstep::hub {
namespace {

constexpr int64_t kMostlyQ8FileType = 7;
constexpr int64_t kQuantizationVersion = 2;
constexpr int64_t kValuesPerPiece = 1 << 20;  // bounds the memory that a conversion holds

// The tensors of all of a checkpoint's shards.
class Shards {
 public:
  explicit Shards(const std::filesystem::path& checkpoint) {
    for (const std::string& file : weight_files(checkpoint)) {
      for (const Tensor& tensor : files_.emplace_back(checkpoint / file).tensors()) {
        if (!tensors_.emplace(tensor.name, tensor).second) fail("the tensor {} is in two shards", tensor.name);
      }
    }
  }

  const std::map<std::string, Tensor>& tensors() const { return tensors_; }

  const Tensor& with_shape(const std::string& name, const std::vector<int64_t>& shape) const {
    const Tensor& tensor = tensors_.at(name);
    std::array<int64_t, 4> expected = {1, 1, 1, 1};
    std::ranges::copy(shape, expected.begin());
    if (tensor.shape != expected) {
      fail("the tensor {} has shape {}, but config.json implies {}", name, tensor.shape_text(), shape);
    }
    return tensor;
  }

 private:
  std::vector<Safetensors> files_;
  std::map<std::string, Tensor> tensors_;
};

template <class Map>
std::set<std::string> keys_of(const Map& map) {
  std::set<std::string> keys;
  for (const auto& entry : map) keys.insert(entry.first);
  return keys;
}

TensorType stored_type(const PlannedTensor& plan) {
  if (plan.keeps_f32) return TensorType::F32;
  return plan.shape[0] % type_info(TensorType::Q8_0).block_values == 0 ? TensorType::Q8_0 : TensorType::F16;
}

// Places 2i and 2i + 1 of a head take its rows i and i + head / 2.
int64_t source_row(int64_t row, int64_t head) {
  return head == 0 ? row : row / head * head + row % 2 * (head / 2) + row % head / 2;
}

void encode_values(TensorType type, std::span<const float> values, std::byte* out) {
  const TypeInfo& info = type_info(type);
  for (size_t i = 0; i < values.size(); i += info.block_values, out += info.block_bytes) {
    if (type == TensorType::Q8_0) {
      encode_q8_0_block(&values[i], out);
    } else if (type == TensorType::F16) {
      store_unaligned(out, float_to_half(values[i]));
    } else {
      store_unaligned(out, values[i]);
    }
  }
}

void require_storable(std::span<const float> values, TensorType type, const std::string& name) {
  constexpr float kLargestHalf = 65504;
  const float limit = type == TensorType::F32   ? std::numeric_limits<float>::max()
                      : type == TensorType::F16 ? kLargestHalf
                                                : kLargestHalf * 127;
  int beyond = 0;
  for (const float value : values) beyond |= !(std::abs(value) <= limit);
  if (beyond != 0)
    fail("the tensor {} has a value that is not a number, or too large for {}", name, type_info(type).name);
}

void convert_tensor(const Tensor& source, const PlannedTensor& plan, const TensorToWrite::Sink& sink,
                    Progress& progress) {
  const TensorType type = stored_type(plan);
  // A vector counts as a column, so that a bias is reordered like its matrix.
  const int64_t columns = plan.shape.size() == 1 ? 1 : plan.shape[0];
  const int64_t rows = plan.shape.back();
  const int64_t source_bytes = row_bytes(source.type, columns);
  const int64_t stored_bytes = row_bytes(type, columns);
  const int64_t piece_rows = round_up(ceil_div(kValuesPerPiece, columns), std::max<int64_t>(plan.interleaved_head, 1));
  std::vector<float> values(columns);
  std::vector<std::byte> stored;
  for (int64_t first = 0; first < rows; first += piece_rows) {
    const int64_t count = std::min(piece_rows, rows - first);
    const auto piece = source.bytes.subspan(first * source_bytes, count * source_bytes);
    fetch_pages(piece);
    stored.resize(count * stored_bytes);
    for (int64_t row = 0; row < count; ++row) {
      decode_row(source.type, &piece[source_row(row, plan.interleaved_head) * source_bytes], values);
      require_storable(values, type, source.name);
      encode_values(type, values, &stored[row * stored_bytes]);
    }
    release_pages(piece);
    sink(stored);
    progress.advance(std::ssize(stored));
  }
}

Metadata gguf_keys(const std::filesystem::path& checkpoint, const ModelConfig& model) {
  Metadata metadata = model.metadata;
  metadata.set_string("general.architecture", model.architecture);
  metadata.set_string("general.type", "model");
  metadata.set_integer("general.file_type", kMostlyQ8FileType);
  metadata.set_integer("general.quantization_version", kQuantizationVersion);
  add_vocabulary_keys(checkpoint, model.vocabulary, metadata);
  add_generation_keys(checkpoint, model.vocabulary, metadata);
  return metadata;
}

}  // namespace

void check_convertible(const std::filesystem::path& checkpoint) {
  const ModelConfig model = read_model_config(checkpoint);
  gguf_keys(checkpoint, model);
  if (const auto index = shard_index(checkpoint); !index.empty()) plan_tensors(model, keys_of(index));
}

void convert_checkpoint(const std::filesystem::path& checkpoint, const std::string& name,
                        const std::filesystem::path& gguf) {
  const ModelConfig model = read_model_config(checkpoint);
  Metadata metadata = gguf_keys(checkpoint, model);
  metadata.set_string("general.name", name);
  const Shards shards(checkpoint);
  const std::vector<PlannedTensor> plans = plan_tensors(model, keys_of(shards.tensors()));

  std::vector<TensorToWrite> tensors;
  if (!model.rope_freqs.empty()) {
    tensors.push_back({"rope_freqs.weight", TensorType::F32, {std::ssize(model.rope_freqs)}, [&](const auto& sink) {
                         sink(std::as_bytes(std::span(model.rope_freqs)));
                       }});
  }
  std::optional<Progress> progress;
  int64_t bytes = 0;
  for (const PlannedTensor& plan : plans) {
    std::vector<const Tensor*> sources;
    for (const std::string& source : plan.sources) {
      const Tensor* tensor = sources.emplace_back(&shards.with_shape(source, plan.shape));
      bytes += row_bytes(stored_type(plan), tensor->columns()) * tensor->rows();
    }
    std::vector<int64_t> shape = plan.shape;
    if (plan.is_stack) shape.push_back(std::ssize(sources));
    tensors.push_back({plan.name, stored_type(plan), shape, [&, sources](const auto& sink) {
                         for (const Tensor* source : sources) convert_tensor(*source, plan, sink, *progress);
                       }});
  }
  require_free_space(gguf.parent_path(), bytes);
  progress.emplace("Converting " + name + " to Q8_0", bytes);
  write_gguf(gguf, metadata, tensors);
}

}  // namespace lockstep::hub
