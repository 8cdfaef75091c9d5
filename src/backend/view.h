#pragma once

#include <cassert>
#include <memory>

#include "base/numbers.h"

namespace lockstep {

// Memory of one device, given back with its last holder. Only that device's operations may read it.
using Buffer = std::shared_ptr<std::byte>;

// A strided [tokens, heads, width] array in a device's memory. It owns nothing. Strides count elements.
template <class T>
struct ArrayView {
  T* data = nullptr;
  int64_t tokens = 0;
  int64_t heads = 1;
  int64_t width = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;

  static ArrayView dense(T* data, int64_t tokens, int64_t heads, int64_t width) {
    return {data, tokens, heads, width, heads * width, width};
  }

  LOCKSTEP_HOST_DEVICE T* at(int64_t token, int64_t head = 0) const {
    return data + token * token_stride + head * head_stride;
  }

  ArrayView token_range(int64_t first, int64_t count) const {
    assert(first >= 0 && first + count <= tokens);
    return {at(first), count, heads, width, token_stride, head_stride};
  }

  // The same columns of every head.
  ArrayView columns(int64_t first, int64_t count) const {
    assert(first >= 0 && first + count <= width);
    return {data + first, tokens, heads, count, token_stride, head_stride};
  }
  ArrayView last_columns(int64_t count) const { return columns(width - count, count); }

  // Each token's values, which must be contiguous, cut into `count` heads.
  ArrayView as_heads(int64_t count) const {
    assert((heads == 1 || head_stride == width) && heads * width % count == 0);
    return {data, tokens, count, heads * width / count, token_stride, heads * width / count};
  }
  ArrayView joined() const { return as_heads(1); }

  // For moving 32-bit integers with the operations that move floats.
  template <class Other>
  ArrayView<Other> bits_as() const {
    static_assert(sizeof(Other) == sizeof(T));
    return {reinterpret_cast<Other*>(data), tokens, heads, width, token_stride, head_stride};
  }
};

using View = ArrayView<float>;
using IndexView = ArrayView<int32_t>;

}  // namespace lockstep
