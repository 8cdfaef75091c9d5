#pragma once

#include <vector>

#include "backend/operations.h"

namespace lockstep {

// Matrices of any type with seeded values below 1/4, for checks and timings that have no model file.
class RandomMatrices {
 public:
  RandomMatrices(TensorType type, int64_t columns, int64_t rows, int64_t groups, uint32_t seed);

  MatrixSource source() const;

 private:
  MatrixSource shape_;
  std::vector<std::byte> bytes_;
};

}  // namespace lockstep
