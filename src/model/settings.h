#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "format/metadata.h"

namespace lockstep {

// An architecture's metadata, by keys without its prefix. Each getter checks the value's range, and throws an Error
// that names the key if it is out of it, or is absent and has no fallback.
class Settings {
 public:
  // The default bound keeps a product of three sizes within 64 bits.
  static constexpr int64_t kMostSize = 1 << 20;
  static constexpr int64_t kMostPositions = INT32_MAX;
  static constexpr int64_t kMostLayers = 4096;

  explicit Settings(const Metadata& metadata)
      : metadata_(metadata), architecture_(metadata.string("general.architecture")) {}

  const std::string& architecture() const { return architecture_; }
  const Metadata& metadata() const { return metadata_; }
  std::string key(std::string_view name) const { return architecture_ + "." + std::string(name); }
  bool has(std::string_view name) const { return metadata_.contains(key(name)); }

  int64_t integer(std::string_view name, int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;
  int64_t count(std::string_view name, std::optional<int64_t> fallback = {}, int64_t most = kMostSize) const {
    return integer(name, 1, most, fallback);
  }
  double real(std::string_view name, std::optional<double> fallback = {}) const;  // finite and not negative
  double factor(std::string_view name) const;                                     // where absent or 0 means 1
  bool flag(std::string_view name, bool fallback) const { return metadata_.boolean(key(name), fallback); }
  std::string text(std::string_view name, std::string_view fallback) const {
    return metadata_.string(key(name), fallback);
  }
  std::vector<int> layer_list(std::string_view name, int layers) const;  // ascending

  // Refuses the file unless `holds`: "<key> <complaint>".
  void require(bool holds, std::string_view name, std::string_view complaint) const;

 private:
  const Metadata& metadata_;
  std::string architecture_;
};

}  // namespace lockstep
