#pragma once

#include "support/files.h"
#include "support/gguf_edit.h"
#include "support/models.h"

namespace lockstep::test {

constexpr CacheTypes kF32Cache{TensorType::F32, TensorType::F32};

// A golden's model, to be edited and run.
struct Variant : EditableGguf {
  explicit Variant(const std::string& name) : Variant(Golden(name)) {}
  explicit Variant(Golden source) : EditableGguf(source.model), golden(std::move(source)) {}

  std::string key(const std::string& name) const { return metadata.string("general.architecture") + "." + name; }
  void set_integers(const std::string& name, std::vector<int64_t> values) {
    metadata.set(key(name), {ValueType::I64, true, std::move(values)});
  }
  void set_item(const std::string& name, size_t index, int64_t value) {
    std::vector<int64_t> values = metadata.integers(key(name));
    values.at(index) = value;
    set_integers(name, values);
  }

  void convert(const std::string& name, TensorType type, float factor = 1) {
    std::vector<float> values = tensor(name).floats();
    for (float& value : values) value *= factor;
    set_floats(name, type, tensor(name).shape, values);
  }
  void scale(const std::string& name, float factor) { convert(name, TensorType::F32, factor); }

  std::filesystem::path written() const {
    write(folder / "model.gguf");
    return folder / "model.gguf";
  }
  std::vector<float> logits(CacheTypes cache_types = kF32Cache) const {
    return LoadedModel(written(), cache_types).logits(golden.tokens);
  }
  double error() const { return normalised_error(logits(), golden.logits); }

  Golden golden;
  TempDir folder;
};

inline std::string in_block(int64_t layer, const std::string& name) {
  return "blk." + std::to_string(layer) + "." + name;
}

}  // namespace lockstep::test
