#pragma once

// Seeded inputs of any size, quickly, on any device.

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "backend/device.h"
#include "support/random_weights.h"

namespace lockstep::test {

inline std::vector<float> uniform_floats(int64_t count, uint32_t seed, float largest = 1) {
  std::minstd_rand random(seed + 1);
  std::vector<float> values(count);
  for (float& value : values) value = largest * (static_cast<float>(random()) * 0x1p-30f - 1);
  return values;
}

// Dense arrays and cached rows that live as long as this does.
class Arrays {
 public:
  explicit Arrays(Device& device) : device_(device) {}

  template <class T>
  ArrayView<T> put(const std::vector<T>& values, int64_t heads, int64_t width) {
    const int64_t bytes = std::span(values).size_bytes();
    auto* data = reinterpret_cast<T*>(buffers_.emplace_back(device_.allocate(bytes)).get());
    device_.upload(values.data(), data, bytes);
    return ArrayView<T>::dense(data, std::ssize(values) / heads / width, heads, width);
  }
  View random(int64_t tokens, int64_t heads, int64_t width, uint32_t seed, float largest = 1) {
    return put(uniform_floats(tokens * heads * width, seed, largest), heads, width);
  }
  View poisoned(int64_t tokens, int64_t heads, int64_t width) {
    return put(std::vector<float>(tokens * heads * width, NAN), heads, width);
  }

  template <class T>
  std::vector<T> get(ArrayView<T> dense) {
    std::vector<T> values(dense.tokens * dense.token_stride);
    device_.download(dense.data, values.data(), std::span(values).size_bytes());
    return values;
  }

  // Stores the rows of `x`, and returns their pages.
  std::byte* const* cache(View x, TensorType type) {
    constexpr int64_t kChunk = 512;
    const int64_t page_bytes = kPageRows * cached_row_bytes(type, x.width);
    std::vector<std::byte*>& pages = page_lists_.emplace_back(ceil_div(x.tokens, kPageRows));
    for (std::byte*& page : pages) page = buffers_.emplace_back(device_.allocate(page_bytes)).get();
    std::vector<RowRange> ranges(x.tokens);
    for (int64_t t = 0; t < x.tokens; ++t) ranges[t] = {pages.data(), t, 1};
    for (int64_t first = 0; first < x.tokens; first += kChunk) {
      const int64_t count = std::min(kChunk, x.tokens - first);
      device_.store(x.token_range(first, count), CachedRows{type, x.width, ranges}.token_range(first, count));
    }
    return pages.data();
  }

 private:
  Device& device_;
  std::vector<Buffer> buffers_;
  std::vector<std::vector<std::byte*>> page_lists_;
};

// The ranges of a prompt's last `tokens` tokens, of which the last sees `rows` rows.
inline std::vector<RowRange> causal_ranges(std::byte* const* pages, int64_t rows, int64_t tokens) {
  std::vector<RowRange> ranges(tokens);
  for (int64_t t = 0; t < tokens; ++t) ranges[t] = {pages, 0, rows - tokens + t + 1};
  return ranges;
}

// `used` distinct experts for each token, ascending.
inline std::vector<int32_t> random_choices(int64_t tokens, int64_t experts, int64_t used, uint32_t seed) {
  std::minstd_rand random(seed + 1);
  std::vector<int32_t> all(experts);
  for (int32_t e = 0; e < experts; ++e) all[e] = e;
  std::vector<int32_t> chosen;
  for (int64_t t = 0; t < tokens; ++t) std::ranges::sample(all, std::back_inserter(chosen), used, random);
  return chosen;
}

}  // namespace lockstep::test
