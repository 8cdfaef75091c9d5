#pragma once

#include <cmath>
#include <random>
#include <vector>

#include "backend/random_matrices.h"

namespace lockstep::test {

using Random = std::mt19937_64;

int64_t random_integer(Random& random, int64_t least, int64_t most);
std::vector<float> random_floats(Random& random, int64_t count, float deviation = 1);

// Every type that can_multiply() accepts.
std::vector<TensorType> matrix_types();

// Of a size that keeps a product about as large as its input.
class RandomMatrix : public RandomMatrices {
 public:
  RandomMatrix(Random& random, TensorType type, int64_t columns, int64_t rows, int64_t groups = 1)
      : RandomMatrices(type, columns, rows, groups, static_cast<uint32_t>(random()),
                       4 / std::sqrt(static_cast<float>(columns))) {}
};

}  // namespace lockstep::test
