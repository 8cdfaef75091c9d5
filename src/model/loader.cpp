#include "model/loader.h"

#include <fmt/format.h>

#include "backend/packed_layout.h"
#include "base/error.h"
#include "format/tensor_names.h"

namespace lockstep {

const Tensor& Loader::embedding() const {
  const Tensor& table = file.tensor("token_embd.weight");
  const int64_t width = settings.count("embedding_length");
  if (table.columns() != width || table.rows() != table.shape[1] || table.rows() < 1 || table.rows() > INT32_MAX) {
    fail("tensor {} has the shape {}, where [{}, vocabulary] is expected", table.name, table.shape_text(), width);
  }
  return table;
}

int Loader::blocks_before_drafts() const {
  const int64_t blocks = settings.count("block_count", {}, Settings::kMostLayers);
  const int64_t drafts = settings.integer("nextn_predict_layers", 0, blocks - 1, 0);
  if (drafts > 0 && file.find("blk.0.attn_norm.weight") == nullptr) {
    fail("the file holds only draft blocks, which cannot run alone; name the main model's file");
  }
  return static_cast<int>(blocks - drafts);
}

Weights Loader::layer(int index) { return {*this, index, block_prefix(index)}; }

Weights Loader::outside_layers(int device_of_layer) { return {*this, device_of_layer, ""}; }

std::string Weights::full_name(std::string_view name, std::string_view ending) const {
  return fmt::format("{}{}{}", prefix_, name, ending);
}

bool Weights::has(std::string_view name, std::string_view ending) const {
  return loader_.file.find(full_name(name, ending)) != nullptr;
}

const Tensor& Weights::tensor(std::string_view name, std::initializer_list<int64_t> shape,
                              std::string_view ending) const {
  const Tensor& found = loader_.file.tensor(full_name(name, ending));
  std::array<int64_t, 4> expected = {1, 1, 1, 1};
  std::ranges::copy(shape, expected.begin());
  if (found.shape != expected) {
    fail("tensor {} has the shape {}, where the metadata calls for {}", found.name, found.shape_text(),
         Tensor{.shape = expected}.shape_text());
  }
  loader_.taken.insert(&found);
  return found;
}

std::vector<float> Weights::floats(std::string_view name, std::initializer_list<int64_t> shape,
                                   std::string_view ending) const {
  const Tensor& found = tensor(name, shape, ending);
  std::vector<float> values(found.columns() * found.rows());
  if (has_bytes()) found.decode_rows(0, values);
  return values;
}

Vector Weights::vector(std::string_view name, std::initializer_list<int64_t> shape, std::string_view ending) const {
  const std::vector<float> values = floats(name, shape, ending);
  const auto bytes = static_cast<int64_t>(values.size() * sizeof(float));
  Vector loaded{device().allocate(bytes)};
  device().upload(values.data(), loaded.data(), bytes);
  return loaded;
}

NormWeights Weights::norm(std::string_view name, int64_t width) const {
  return {plain_norm().epsilon, vector(name, {width}), {}};
}

NormWeights Weights::plain_norm() const {
  return {static_cast<float>(loader_.settings.real("attention.layer_norm_rms_epsilon"))};
}

MatrixSource Weights::source(std::string_view name, int64_t columns, int64_t rows, int64_t groups) const {
  const bool stacked = loader_.file.tensor(full_name(name, ".weight")).shape[2] == 1;
  const Tensor& found = stacked ? tensor(name, {columns, rows * groups}) : tensor(name, {columns, rows, groups});
  if (!can_multiply(found.type)) {
    fail("tensor {} has the type {}, for which there is no matrix kernel", found.name, type_info(found.type).name);
  }
  const int64_t stride = rows * row_bytes(found.type, columns);
  return some_rows({found.type, columns, rows, groups, found.bytes.data(), stride, true, found.band_rows}, 0, rows);
}

Linear Weights::linear(std::string_view name, int64_t columns, int64_t rows, int64_t groups) const {
  Linear loaded = linear(source(name, columns, rows, groups));
  if (has(name, ".bias")) loaded.bias = vector(name, {rows * groups}, ".bias");
  return loaded;
}

std::shared_ptr<Experts> Weights::experts(const ExpertSources& sources) const {
  return loader_.experts.emplace_back(loader_.placement.load_experts(layer_, sources));
}

int Weights::stream(StreamSpec spec) const {
  spec.name = prefix_ + spec.name;
  spec.layer = layer_;
  spec.device = &loader_.placement.state_device(layer_);
  loader_.streams.push_back(std::move(spec));
  return static_cast<int>(loader_.streams.size()) - 1;
}

void Weights::reads(int stream) const {
  StreamSpec& spec = loader_.streams[stream];
  if (spec.layer != layer_) spec.later_readers.push_back(layer_);
}

MatrixSource some_rows(MatrixSource source, int64_t first, int64_t count) {
  if (first % source.band_rows != 0 || count % source.band_rows != 0) {
    fail(
        "a tensor interleaves {} rows across the border of two matrices; `lockstep quantize IN OUT COPY` makes it "
        "plain",
        source.band_rows);
  }
  source.data = source.row_range(0, first, count).data();
  source.rows = count;
  return source;
}

}  // namespace lockstep
