#include "model/settings.h"

#include <cmath>

#include "base/error.h"

namespace lockstep {

int64_t Settings::integer(std::string_view name, int64_t least, int64_t most, std::optional<int64_t> fallback) const {
  const int64_t value = fallback ? metadata_.integer(key(name), *fallback) : metadata_.integer(key(name));
  if (value < least || value > most) fail("{} is {}, and must be from {} to {}", key(name), value, least, most);
  return value;
}

double Settings::real(std::string_view name, std::optional<double> fallback) const {
  const double value = fallback ? metadata_.real(key(name), *fallback) : metadata_.real(key(name));
  if (!std::isfinite(value) || value < 0) fail("{} is {}, and must be finite and not negative", key(name), value);
  return value;
}

double Settings::factor(std::string_view name) const {
  const double value = real(name, 0);
  return value == 0 ? 1 : value;
}

std::vector<int> Settings::layer_list(std::string_view name, int layers) const {
  std::vector<int> list;
  for (const int64_t layer : metadata_.integers(key(name))) {
    if (layer < 0 || layer >= layers) fail("{} names layer {}, but there are {} layers", key(name), layer, layers);
    require(list.empty() || layer > list.back(), name, "must list its layers in ascending order");
    list.push_back(static_cast<int>(layer));
  }
  return list;
}

void Settings::require(bool holds, std::string_view name, std::string_view complaint) const {
  if (!holds) fail("{} {}", key(name), complaint);
}

}  // namespace lockstep
