#include "backend/random_matrices.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace lockstep {
namespace {

// Any bytes are a block, so it is enough to draw until the values are of a useful size.
void draw_block(TensorType type, std::minstd_rand& random, std::span<std::byte> block) {
  std::vector<float> values(type_info(type).block_values);
  const auto below = [&](float limit) {
    return std::ranges::all_of(values, [&](float v) { return std::abs(v) < limit; });
  };
  do {
    for (std::byte& byte : block) byte = static_cast<std::byte>(random() >> 8);
    decode_row(type, block.data(), values);
  } while (!below(0.25f) || below(0.01f));
}

}  // namespace

RandomMatrices::RandomMatrices(TensorType type, int64_t columns, int64_t rows, int64_t groups, uint32_t seed)
    : shape_{type, columns, rows, groups, nullptr, rows * row_bytes(type, columns), false},
      bytes_(groups * shape_.group_stride) {
  constexpr size_t kDistinctBlocks = 32;
  const auto size = static_cast<size_t>(type_info(type).block_bytes);
  std::minstd_rand random(seed);
  std::vector<std::byte> blocks(kDistinctBlocks * size);
  for (size_t at = 0; at < blocks.size(); at += size) draw_block(type, random, std::span(blocks).subspan(at, size));
  for (size_t at = 0; at < bytes_.size(); at += size)
    std::memcpy(&bytes_[at], &blocks[random() % kDistinctBlocks * size], size);
}

MatrixSource RandomMatrices::source() const {
  MatrixSource source = shape_;
  source.data = bytes_.data();
  return source;
}

}  // namespace lockstep
