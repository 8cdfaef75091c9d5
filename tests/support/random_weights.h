#pragma once

#include <random>
#include <vector>

#include "backend/operations.h"

namespace lockstep::test {

using Random = std::mt19937_64;

int64_t random_integer(Random& random, int64_t least, int64_t most);
std::vector<float> random_floats(Random& random, int64_t count, float deviation = 1);

// Every type that can_multiply() accepts.
std::vector<TensorType> matrix_types();

// Matrices in GGUF's layout, with every code and group field drawn at random, and scales of either sign that keep a
// product about as large as its input.
class RandomMatrix {
 public:
  RandomMatrix(Random& random, TensorType type, int64_t columns, int64_t rows, int64_t groups = 1);
  RandomMatrix(const RandomMatrix&) = delete;

  const MatrixSource& source() const { return source_; }
  std::span<std::byte> bytes() { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
  MatrixSource source_;
};

}  // namespace lockstep::test
