#pragma once

#include <initializer_list>
#include <set>
#include <string>
#include <vector>

#include "model/model.h"
#include "model/settings.h"

namespace lockstep {

// Floats on a device, or none.
struct Vector {
  Buffer buffer;

  float* data() const { return reinterpret_cast<float*>(buffer.get()); }
  explicit operator bool() const { return buffer != nullptr; }
};

struct Linear {
  Matrix matrix;
  Vector bias;
};

struct NormWeights {
  float epsilon = 0;
  Vector weight;
  Vector bias;

  Norm norm() const { return {epsilon, weight.data(), bias.data()}; }
};

class Weights;

// What an architecture is built from, and where it declares its state.
struct Loader {
  const Gguf& file;
  Settings settings;
  Placement& placement;
  CacheTypes cache_types;
  std::vector<StreamSpec>& streams;
  std::vector<std::shared_ptr<Experts>>& experts;
  std::set<const Tensor*> taken;  // by any Weights

  const Tensor& embedding() const;   // [embedding_length, vocabulary]; it stays in the file
  int blocks_before_drafts() const;  // block_count without nextn_predict_layers
  Weights layer(int index);          // the tensors "blk.<index>.*"
  Weights outside_layers(int device_of_layer);
};

// Checks the tensors under one prefix and puts them on one layer's device. A name has no ".weight" ending.
class Weights {
 public:
  Weights(Loader& loader, int layer, std::string prefix) : loader_(loader), layer_(layer), prefix_(std::move(prefix)) {}

  const Settings& settings() const { return loader_.settings; }
  const CacheTypes& cache_types() const { return loader_.cache_types; }

  bool has(std::string_view name, std::string_view ending = ".weight") const;
  const Tensor& tensor(std::string_view name, std::initializer_list<int64_t> shape,
                       std::string_view ending = ".weight") const;
  std::vector<float> floats(std::string_view name, std::initializer_list<int64_t> shape,
                            std::string_view ending = ".weight") const;
  Vector vector(std::string_view name, std::initializer_list<int64_t> shape, std::string_view ending = ".weight") const;
  NormWeights norm(std::string_view name, int64_t width) const;  // with the file's epsilon
  NormWeights plain_norm() const;                                // the same without a weight

  // The tensor may be [columns, rows, groups] or [columns, rows · groups].
  MatrixSource source(std::string_view name, int64_t columns, int64_t rows, int64_t groups = 1) const;
  Linear linear(const MatrixSource& source) const { return {device().load_matrix(source), {}}; }
  // With the bias beside it, if there is one.
  Linear linear(std::string_view name, int64_t columns, int64_t rows, int64_t groups = 1) const;
  std::shared_ptr<Experts> experts(const ExpertSources& sources) const;

  // Declares a stream of this layer and returns its index. Layers declare theirs in ascending order.
  int stream(StreamSpec spec) const;
  // Declares that this layer reads a history, which may be an earlier layer's.
  void reads(int stream) const;

  // Whether tensors' bytes may be read. If not, floats() gives zeros.
  bool has_bytes() const { return !loader_.placement.is_rehearsal() && loader_.placement.holds(layer_); }
  Device& device() const { return loader_.placement.device(layer_); }

 private:
  std::string full_name(std::string_view name, std::string_view ending) const;

  Loader& loader_;
  int layer_;
  std::string prefix_;
};

// Rows [first, first + count) of each group.
MatrixSource some_rows(MatrixSource source, int64_t first, int64_t count);

}  // namespace lockstep
