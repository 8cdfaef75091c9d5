// Writing cached rows, and pooling them.

#include "backend/arithmetic.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/launch.cuh"
#include "backend/cuda/row_tables.h"
#include "format/block_encoders.h"

namespace lockstep::gpu {

void store(Queue& queue, View x, const CachedRows& rows) {
  if (x.tokens == 0) return;
  const TensorType type = rows.type;
  const TypeInfo& info = type_info(type);
  const int64_t block_bytes = info.block_bytes;
  const int64_t row_size = cached_row_bytes(type, rows.width);
  std::vector<std::byte*> addresses;
  for (const RowRange& range : rows.ranges) addresses.push_back(range.count > 0 ? range.row(0, row_size) : nullptr);

  // A single address travels with the launch.
  const Scratch::Scope scope(queue.scratch());
  std::byte* only = addresses[0];
  std::byte* const* list = x.tokens > 1 ? queue.upload(addresses).first : nullptr;
  if (info.block_values == 1) {
    for_each_value(queue, x.tokens, 1, x.width, [=] __device__(int64_t t, int64_t, int64_t c) {
      std::byte* row = list != nullptr ? list[t] : only;
      if (row == nullptr) return;
      if (type == TensorType::F32) {
        reinterpret_cast<float*>(row)[c] = x.at(t)[c];
      } else {
        reinterpret_cast<uint16_t*>(row)[c] = float_to_half(x.at(t)[c]);
      }
    });
    return;
  }
  for_each_value(queue, x.tokens, 1, row_size / block_bytes, [=] __device__(int64_t t, int64_t, int64_t block) {
    std::byte* row = list != nullptr ? list[t] : only;
    if (row == nullptr) return;
    float values[32];
    for (int i = 0; i < 32; ++i) values[i] = 32 * block + i < x.width ? x.at(t)[32 * block + i] : 0;
    std::byte* out = row + block * block_bytes;
    type == TensorType::Q8_0 ? encode_q8_0_block(values, out) : encode_q4_0_block(values, out);
  });
}

void pool(Queue& queue, const Pooling& pooling, View out) {
  if (out.tokens == 0) return;
  const Scratch::Scope scope(queue.scratch());
  const RowTable pending = upload_rows(queue, {pooling.pending})[0];
  const int64_t logits_width = pooling.pending.width / 2;
  const int ratio = pooling.ratio;
  const bool overlapped = pooling.overlapped;
  const float* bias = pooling.position_bias;
  for_each_value(queue, out.tokens, 1, out.width, [=] __device__(int64_t t, int64_t, int64_t c) {
    const int count = pending.count(t);
    const auto value_and_logit = [&](int row) {
      const int64_t column = c + (overlapped && row >= count - ratio ? out.width : 0);
      const float* values = reinterpret_cast<const float*>(pending.row(t, row)) + column;
      const float logit = values[logits_width];
      return make_float2(*values, bias != nullptr ? logit + bias[row % ratio * logits_width + column] : logit);
    };
    float largest = -INFINITY;
    for (int row = 0; row < count; ++row) largest = max(largest, value_and_logit(row).y);
    float total = 0;
    float weighted = 0;
    for (int row = 0; row < count; ++row) {
      const float2 pair = value_and_logit(row);
      const float weight = exponential(pair.y - largest);
      total += weight;
      weighted = fmaf(weight, pair.x, weighted);
    }
    out.at(t)[c] = weighted / total;
  });
}

}  // namespace lockstep::gpu
