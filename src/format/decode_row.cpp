#include <cassert>

#include "base/error.h"
#include "format/block_formats.h"
#include "format/tensor_type.h"

namespace lockstep {
namespace {

template <class Stored, class Convert>
void decode_values(const std::byte* __restrict values, std::span<float> out, Convert convert) {
  float* __restrict to = out.data();
  for (size_t i = 0; i < out.size(); ++i) to[i] = convert(load_unaligned<Stored>(values + i * sizeof(Stored)));
}

template <class Stored>
void decode_numbers(const std::byte* values, std::span<float> out) {
  decode_values<Stored>(values, out, [](Stored value) { return static_cast<float>(value); });
}

template <class Type>
void decode_plain_blocks(const std::byte* blocks, std::span<float> out) {
  constexpr BlockFormat kFormat = Type::kFormat;
  for (size_t start = 0; start < out.size(); start += kFormat.columns, blocks += kFormat.bytes) {
    const PlainBlock<Type> block(blocks);
    for (int g = 0; g < kFormat.groups(); ++g) {
      const int first = g * kFormat.group_columns;
      for (int c = first; c < first + kFormat.group_columns; ++c) out[start + c] = block.value(c);
    }
  }
}

}  // namespace

void decode_row(TensorType type, const std::byte* blocks, std::span<float> out) {
  assert(std::ssize(out) % type_info(type).block_values == 0);
  if (visit_block_type(type, [&]<class Type>(Type) { decode_plain_blocks<Type>(blocks, out); })) return;
  switch (type) {
    case TensorType::F16:
      return decode_values<uint16_t>(blocks, out, [](uint16_t bits) { return half_to_float(bits); });
    case TensorType::BF16:
      return decode_values<uint16_t>(blocks, out, [](uint16_t bits) { return bfloat_to_float(bits); });
    case TensorType::F32:
      return decode_numbers<float>(blocks, out);
    case TensorType::F64:
      return decode_numbers<double>(blocks, out);
    case TensorType::I8:
      return decode_numbers<int8_t>(blocks, out);
    case TensorType::I16:
      return decode_numbers<int16_t>(blocks, out);
    case TensorType::I32:
      return decode_numbers<int32_t>(blocks, out);
    case TensorType::I64:
      return decode_numbers<int64_t>(blocks, out);
    default:
      fail("tensors of type {} cannot be decoded", type_info(type).name);
  }
}

}  // namespace lockstep
