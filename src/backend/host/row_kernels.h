#pragma once

// The light operations on one row, in plain C++. The reference device calls them as they are; the CPU device has them
// compiled for each instruction set, where the compiler vectorises them without changing a bit.

#include <algorithm>

#include "backend/token_math.h"
#include "format/block_encoders.h"

namespace lockstep {
namespace rows {

// The one order of float sums along a row: term i joins partial sum i mod 16, and the 16 are then halved to one.
template <class AddTerm>
float ordered_sum(int64_t count, const AddTerm& add_term) {
  constexpr int kPartials = 16;
  float partial[kPartials] = {};
  int64_t start = 0;
  for (; start + kPartials <= count; start += kPartials) {
#pragma GCC unroll 1  // left as a loop, it is vectorised
    for (int i = 0; i < kPartials; ++i) partial[i] = add_term(start + i, partial[i]);
  }
  for (int i = 0; start + i < count; ++i) partial[i] = add_term(start + i, partial[i]);
#pragma GCC unroll 4
  for (int half = kPartials / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) partial[i] += partial[i + half];
  }
  return partial[0];
}

inline float sum_of_squares(const float* x, int64_t count) {
  return ordered_sum(count, [&](int64_t i, float sum) { return fmaf(x[i], x[i], sum); });
}

inline void add(const float* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; ++i) to[i] += from[i];
}

inline void add_scaled(const float* from, float factor, int64_t count, float* to) {
  for (int64_t i = 0; i < count; ++i) to[i] = fmaf(from[i], factor, to[i]);
}

inline void normalise(const float* x, int64_t width, const Norm& norm, float* out) {
  const auto n = static_cast<float>(width);
  if (norm.bias != nullptr) {
    const float mean = ordered_sum(width, [&](int64_t i, float sum) { return sum + x[i]; }) / n;
    for (int64_t i = 0; i < width; ++i) out[i] = x[i] - mean;
    x = out;
  }
  const float squares = sum_of_squares(x, width);
  // The second term is 0, or NaN where the squares overflow and the row would otherwise vanish unnoticed.
  const float factor = 1 / sqrtf(squares / n + norm.epsilon) + squares * 0;
  if (norm.weight == nullptr) {
    for (int64_t i = 0; i < width; ++i) out[i] = x[i] * factor;
  } else {
    for (int64_t i = 0; i < width; ++i) out[i] = x[i] * factor * norm.weight[i];
  }
  if (norm.bias != nullptr) add(norm.bias, width, out);
}

inline void rotate(float* x, int64_t width, const float* angles, Pairing pairing, bool inverse) {
  const int64_t pairs = width / 2;
  const float direction = inverse ? -1.0f : 1.0f;
  const auto turn = [&](int64_t pair, float& a, float& b) {
    const float cosine = angles[pair];
    const float sine = direction * angles[pairs + pair];
    const float turned_a = fmaf(a, cosine, -(b * sine));
    b = fmaf(a, sine, b * cosine);
    a = turned_a;
  };
  if (pairing == Pairing::Adjacent) {
    for (int64_t i = 0; i < pairs; ++i) turn(i, x[2 * i], x[2 * i + 1]);
  } else {
    for (int64_t i = 0; i < pairs; ++i) turn(i, x[i], x[pairs + i]);
  }
}

inline void swiglu(float* gate, const float* up, int64_t count, float limit) {
  for (int64_t i = 0; i < count; ++i) gate[i] = swiglu_value(gate[i], up[i], limit);
}

inline void encode(const float* x, int64_t width, TensorType type, std::byte* out) {
  if (type == TensorType::F32) {
    std::memcpy(out, x, width * sizeof(float));
  } else if (type == TensorType::F16) {
    for (int64_t i = 0; i < width; ++i) store_unaligned(out + 2 * i, float_to_half(x[i]));
  } else {
    constexpr int64_t kBlock = 32;
    for (int64_t start = 0; start < width; start += kBlock, out += type_info(type).block_bytes) {
      float block[kBlock] = {};
      std::copy_n(x + start, std::min(kBlock, width - start), block);
      type == TensorType::Q8_0 ? encode_q8_0_block(block, out) : encode_q4_0_block(block, out);
    }
  }
}

inline void pool(const Pooling& pooling, const RowRange& range, int64_t width, float* out) {
  constexpr int64_t kPiece = 64;  // columns at a time, so that the partial results fit on the stack
  const int64_t logits_width = pooling.pending.width / 2;
  for (int64_t start = 0; start < width; start += kPiece) {
    const int64_t count = std::min(kPiece, width - start);
    const auto for_each_pair = [&](const auto& visit) {
      for (int64_t row = 0; row < range.count; ++row) {
        const int64_t column = start + (pooling.overlapped && row >= range.count - pooling.ratio ? width : 0);
        const float* values = reinterpret_cast<const float*>(range.row(row, 4 * pooling.pending.width)) + column;
        float logits[kPiece];
        std::copy_n(values + logits_width, count, logits);
        if (pooling.position_bias != nullptr) {
          add(pooling.position_bias + row % pooling.ratio * logits_width + column, count, logits);
        }
        for (int64_t i = 0; i < count; ++i) visit(i, values[i], logits[i]);
      }
    };
    float largest[kPiece];
    float total[kPiece] = {};
    float weighted[kPiece] = {};
    std::fill_n(largest, kPiece, -INFINITY);
    for_each_pair([&](int64_t i, float, float logit) { largest[i] = logit > largest[i] ? logit : largest[i]; });
    for_each_pair([&](int64_t i, float value, float logit) {
      const float weight = exponential(logit - largest[i]);
      total[i] += weight;
      weighted[i] = fmaf(weight, value, weighted[i]);
    });
    for (int64_t i = 0; i < count; ++i) out[start + i] = weighted[i] / total[i];
  }
}

// `streams` is one token's, in this and the next two.
inline void read_streams(View streams, const float* coefficients, float* out) {
  std::fill_n(out, streams.width, 0.0f);
  for (int64_t s = 0; s < streams.heads; ++s) add_scaled(streams.at(0, s), coefficients[s], streams.width, out);
}

inline void write_streams(const float* y, const float* coefficients, View streams) {
  constexpr int64_t kPiece = 256;
  const int64_t s = streams.heads;
  for (int64_t start = 0; start < streams.width; start += kPiece) {
    const int64_t count = std::min(kPiece, streams.width - start);
    float mixed[kMostStreams][kPiece];
    for (int64_t to = 0; to < s; ++to) {
      for (int64_t i = 0; i < count; ++i) mixed[to][i] = coefficients[s + to] * y[start + i];
      for (int64_t from = 0; from < s; ++from) {
        add_scaled(streams.at(0, from) + start, coefficients[(2 + from) * s + to], count, mixed[to]);
      }
    }
    for (int64_t to = 0; to < s; ++to) std::copy_n(mixed[to], count, streams.at(0, to) + start);
  }
}

inline void add_engram(View memory, const float* gate, float epsilon, View streams) {
  const int64_t width = streams.width;
  for (int64_t s = 0; s < streams.heads; ++s) {
    float* x = streams.at(0, s);
    const float* key = memory.at(0, s);
    const float dot =
        ordered_sum(width, [&](int64_t i, float sum) { return fmaf(x[i] * key[i], gate[s * width + i], sum); });
    const float share = engram_share(dot, sum_of_squares(x, width), sum_of_squares(key, width), width, epsilon);
    add_scaled(memory.at(0, streams.heads), share, width, x);
  }
}

}  // namespace rows

struct RowKernels {
  decltype(&rows::add) add;
  decltype(&rows::add_scaled) add_scaled;
  decltype(&rows::normalise) normalise;
  decltype(&rows::rotate) rotate;
  decltype(&rows::swiglu) swiglu;
  decltype(&route_token) route;
  decltype(&rows::encode) encode;
  decltype(&rows::pool) pool;
  decltype(&token_stream_coefficients) stream_coefficients;
  decltype(&rows::read_streams) read_streams;
  decltype(&rows::write_streams) write_streams;
  decltype(&rows::add_engram) add_engram;
};

// Compiled<f>::call is what stands for f in the table.
template <template <auto> class Compiled>
RowKernels make_row_kernels() {
  return {Compiled<rows::add>::call,
          Compiled<rows::add_scaled>::call,
          Compiled<rows::normalise>::call,
          Compiled<rows::rotate>::call,
          Compiled<rows::swiglu>::call,
          Compiled<route_token>::call,
          Compiled<rows::encode>::call,
          Compiled<rows::pool>::call,
          Compiled<token_stream_coefficients>::call,
          Compiled<rows::read_streams>::call,
          Compiled<rows::write_streams>::call,
          Compiled<rows::add_engram>::call};
}

}  // namespace lockstep
