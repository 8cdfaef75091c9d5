#include "support/random_weights.h"

#include <algorithm>
#include <cmath>

#include "backend/packed_layout.h"

namespace lockstep::test {
namespace {

// Draws bytes until they decode to values of about the wanted size, so that it needs to know nothing of the type.
void draw_block(Random& random, TensorType type, float size, std::byte* block) {
  const TypeInfo& info = type_info(type);
  std::vector<float> values(info.block_values);
  for (;;) {
    for (int64_t i = 0; i < info.block_bytes; i += 8) {
      const uint64_t bits = random();
      std::memcpy(block + i, &bits, std::min<int64_t>(8, info.block_bytes - i));
    }
    decode_row(type, block, values);
    const auto below = [](float bound) { return [bound](float value) { return std::abs(value) < bound; }; };
    if (std::ranges::all_of(values, below(4 * size)) && !std::ranges::all_of(values, below(size / 4))) return;
  }
}

}  // namespace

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

RandomMatrix::RandomMatrix(Random& random, TensorType type, int64_t columns, int64_t rows, int64_t groups)
    : bytes_(groups * rows * row_bytes(type, columns)),
      source_{type, columns, rows, groups, bytes_.data(), rows * row_bytes(type, columns), false} {
  // The matrix is made of runs taken from a small pool of blocks, which is quick at any size.
  const int64_t block_bytes = type_info(type).block_bytes;
  const int64_t pool_blocks = is_float_type(type) ? 4096 : 64;
  const int64_t run_blocks = is_float_type(type) ? 61 : 1;
  std::vector<std::byte> pool(pool_blocks * block_bytes);
  for (int64_t i = 0; i < pool_blocks; ++i) draw_block(random, type, 1 / std::sqrt(columns), &pool[i * block_bytes]);
  for (int64_t at = 0; at < std::ssize(bytes_); at += run_blocks * block_bytes) {
    const int64_t from = random_integer(random, 0, pool_blocks - run_blocks) * block_bytes;
    std::memcpy(&bytes_[at], &pool[from], std::min(run_blocks * block_bytes, std::ssize(bytes_) - at));
  }
}

}  // namespace lockstep::test
