#pragma once

#include <vector>

#include "backend/operations.h"

namespace lockstep {

// Matrices of any type with seeded values below `bound`, every field of their blocks drawn at random, for checks and
// timings that have no model file.
class RandomMatrices {
 public:
  RandomMatrices(TensorType type, int64_t columns, int64_t rows, int64_t groups, uint32_t seed, float bound = 0.25f);

  MatrixSource source() const;
  std::span<std::byte> bytes() { return bytes_; }

 private:
  MatrixSource shape_;
  std::vector<std::byte> bytes_;
};

}  // namespace lockstep
