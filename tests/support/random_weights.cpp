#include "support/random_weights.h"

#include "backend/packed_layout.h"

namespace lockstep::test {

int64_t random_integer(Random& random, int64_t least, int64_t most) {
  return std::uniform_int_distribution<int64_t>(least, most)(random);
}

std::vector<float> random_floats(Random& random, int64_t count, float deviation) {
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

std::vector<TensorType> matrix_types() {
  std::vector<TensorType> types;
  for (uint32_t id = 0; id <= static_cast<uint32_t>(TensorType::F8_E4M3); ++id) {
    if (can_multiply(static_cast<TensorType>(id))) types.push_back(static_cast<TensorType>(id));
  }
  return types;
}

}  // namespace lockstep::test
