#include "model/rotary.h"

#include <cmath>
#include <numbers>

#include "base/error.h"

namespace lockstep {

Rotary::Rotary(const Settings& settings, int64_t width, std::string_view base_key)
    : base_(settings.real(base_key, 10000)), frequencies_(width / 2) {
  settings.require(base_ > 1, base_key, "must be more than 1");
  if (width % 2 != 0) fail("the rotary width is {}, and must be even", width);
  for (int64_t i = 0; i < width / 2; ++i) frequencies_[i] = std::pow(base_, -2.0 * i / width);
}

double Rotary::scale_frequencies(const Settings& settings) {
  const std::string kind = settings.text("rope.scaling.type", "linear");
  const double factor =
      settings.factor(settings.has("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear");
  if (kind == "none") return 0;
  if (kind == "linear") {
    for (double& frequency : frequencies_) frequency /= factor;
    return 0;
  }
  if (kind != "yarn")
    fail("{} is \"{}\"; only none, linear and yarn are supported", settings.key("rope.scaling.type"), kind);

  const int64_t trained =
      settings.count("rope.scaling.original_context_length",
                     settings.count("context_length", {}, Settings::kMostPositions), Settings::kMostPositions);
  // The pair that makes a given number of turns over the trained context.
  const auto pair_with_turns = [&](std::string_view key, double fallback) {
    const double turns = settings.real(key, fallback);
    settings.require(turns > 0, key, "must be more than 0");
    return width() * std::log(trained / (2 * std::numbers::pi * turns)) / (2 * std::log(base_));
  };
  const double low = std::max(0.0, std::floor(pair_with_turns("rope.scaling.yarn_beta_fast", 32)));
  const double high = std::min(width() - 1.0, std::ceil(pair_with_turns("rope.scaling.yarn_beta_slow", 1)));
  for (int64_t i = 0; i < std::ssize(frequencies_); ++i) {
    const double ramp = std::clamp((i - low) / std::max(high - low, 0.001), 0.0, 1.0);
    frequencies_[i] *= 1 - ramp + ramp / factor;
  }
  return std::log(std::max(factor, 1.0));
}

void Rotary::divide_frequencies(std::span<const float> divisors) {
  for (size_t i = 0; i < frequencies_.size(); ++i) frequencies_[i] /= divisors[i];
}

View Rotary::angles(Pass& pass) const {
  std::vector<int64_t> positions;
  for (const Pass::Slot slot : pass.slots()) positions.push_back(slot.position);
  return angles(pass, positions);
}

View Rotary::angles(Pass& pass, std::span<const int64_t> positions) const {
  return pass.upload(std::ssize(positions), width(), [&] {
    std::vector<float> table(positions.size() * width());
    float* row = table.data();
    for (const int64_t position : positions) {
      for (size_t i = 0; i < frequencies_.size(); ++i) {
        const double angle = static_cast<double>(position) * frequencies_[i];
        row[i] = static_cast<float>(magnitude_ * std::cos(angle));
        row[frequencies_.size() + i] = static_cast<float>(magnitude_ * std::sin(angle));
      }
      row += width();
    }
    return table;
  });
}

}  // namespace lockstep
