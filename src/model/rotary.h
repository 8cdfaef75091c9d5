#pragma once

#include <vector>

#include "model/pass.h"

namespace lockstep {

// A table of rotary positions.
class Rotary {
 public:
  // Pair i turns by base^(-2i / width) for each position.
  Rotary(const Settings& settings, int64_t width, std::string_view base_key = "rope.freq_base");

  // Applies the file's rope.scaling keys to the frequencies. Returns ln(factor) under YaRN, and otherwise 0: what YaRN
  // then does to magnitudes differs from one architecture to the next.
  double scale_frequencies(const Settings& settings);
  void divide_frequencies(std::span<const float> divisors);
  void set_magnitude(double magnitude) { magnitude_ = magnitude; }

  int64_t width() const { return 2 * std::ssize(frequencies_); }

  // Rotation::angles for the pass's tokens, or for other positions.
  View angles(Pass& pass) const;
  View angles(Pass& pass, std::span<const int64_t> positions) const;

 private:
  double base_;
  // In double, as a float's product with a position near 10^6 is off by hundredths of a radian.
  std::vector<double> frequencies_;
  double magnitude_ = 1;
};

}  // namespace lockstep
