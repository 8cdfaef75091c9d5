#include "backend/random_matrices.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace lockstep {
namespace {

// Any bytes are a block, so it is enough to draw until the values are of a useful size.
void draw_block(TensorType type, std::mt19937_64& random, float bound, std::span<std::byte> block) {
  std::vector<float> values(type_info(type).block_values);
  const auto below = [&](float limit) {
    return std::ranges::all_of(values, [&](float v) { return std::abs(v) < limit; });
  };
  do {
    for (size_t at = 0; at < block.size(); at += 8) {
      const uint64_t bits = random();
      std::memcpy(&block[at], &bits, std::min<size_t>(8, block.size() - at));
    }
    decode_row(type, block.data(), values);
  } while (!below(bound) || below(bound / 16));
}

}  // namespace

RandomMatrices::RandomMatrices(TensorType type, int64_t columns, int64_t rows, int64_t groups, uint32_t seed,
                               float bound)
    : shape_{type, columns, rows, groups, nullptr, rows * row_bytes(type, columns), false},
      bytes_(groups * shape_.group_stride) {
  // The matrices are made of runs taken from a small pool of blocks, which is quick at any size.
  const bool single_values = type_info(type).block_values == 1;
  const size_t pool_blocks = single_values ? 1024 : 48;
  const size_t run_blocks = single_values ? 61 : 1;
  const auto size = static_cast<size_t>(type_info(type).block_bytes);
  std::mt19937_64 random(seed);
  std::vector<std::byte> pool(pool_blocks * size);
  for (size_t at = 0; at < pool.size(); at += size) draw_block(type, random, bound, std::span(pool).subspan(at, size));
  for (size_t at = 0; at < bytes_.size(); at += run_blocks * size) {
    const size_t from = random() % (pool_blocks - run_blocks + 1) * size;
    std::memcpy(&bytes_[at], &pool[from], std::min(run_blocks * size, bytes_.size() - at));
  }
}

MatrixSource RandomMatrices::source() const {
  MatrixSource source = shape_;
  source.data = bytes_.data();
  return source;
}

}  // namespace lockstep
