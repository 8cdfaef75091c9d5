// Reading a cached row of any type.

#if defined(LOCKSTEP_CACHED_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CACHED_ROWS_INL_H
#undef LOCKSTEP_CACHED_ROWS_INL_H
#else
#define LOCKSTEP_CACHED_ROWS_INL_H
#endif

#include "backend/cpu/kernels/vectors-inl.h"
#include "format/block_formats.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

// The vector form of Type::quad less the offset, for a vector's worth of columns.
template <class Type>
HWY_INLINE Words cached_levels(blocks::Bytes block, int column) {
  const uint8_t* codes = block + sizeof(uint16_t);
  if constexpr (Type::kFormat.code_bits == 8) {
    return hn::PromoteTo(
        kI32, hn::LoadU(hn::Rebind<int8_t, decltype(kI32)>(), reinterpret_cast<const int8_t*>(codes) + column));
  } else {
    const Words both = hn::PromoteTo(kI32, hn::LoadU(hn::Rebind<uint8_t, decltype(kI32)>(), codes + column % 16));
    const Words code = column < 16 ? hn::And(both, hn::Set(kI32, 15)) : hn::ShiftRight<4>(both);
    return hn::Sub(code, hn::Set(kI32, Type::kFormat.code_offset));
  }
}

template <class Type>
HWY_INLINE void decode_cached_blocks(const std::byte* row, int64_t first, int64_t count, float* out) {
  constexpr BlockFormat kFormat = Type::kFormat;
  constexpr hn::Rebind<hwy::float16_t, decltype(kF32)> kHalves;
  const int64_t skipped = first % kFormat.columns;
  const auto* block = reinterpret_cast<blocks::Bytes>(row) + first / kFormat.columns * kFormat.bytes;
  for (int64_t done = 0; done < skipped + count; done += kFormat.columns, block += kFormat.bytes) {
    const Floats scale = hn::PromoteTo(
        kF32, hn::BitCast(kHalves, hn::Set(hn::RebindToUnsigned<decltype(kHalves)>(), Type::scale_bits(block))));
    LOCKSTEP_UNROLL for (int column = 0; column < kFormat.columns; column += kLanes) {
      hn::StoreU(hn::Mul(scale, hn::ConvertTo(kF32, cached_levels<Type>(block, column))), kF32, out + done + column);
    }
  }
  if (skipped != 0) std::memmove(out, out + skipped, count * sizeof(float));
}

// Decodes columns [first, first + count) of a cached row. It may write up to 64 floats past them.
HWY_INLINE void decode_cached(TensorType type, const std::byte* row, int64_t first, int64_t count, float* out) {
  if (type == TensorType::F16) {
    const std::byte* halves = row + 2 * first;
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) hn::StoreU(load_halves(halves + 2 * i), kF32, out + i);
    for (; i < count; ++i) out[i] = half_to_float(load_unaligned<uint16_t>(halves + 2 * i));
  } else if (type == TensorType::F32) {
    std::memcpy(out, row + 4 * first, 4 * count);
  } else if (type == TensorType::Q8_0) {
    decode_cached_blocks<blocks::Q8_0>(row, first, count, out);
  } else {
    decode_cached_blocks<blocks::Q4_0>(row, first, count, out);
  }
}

// About as many as these columns take; good for prefetching only.
HWY_INLINE int64_t cached_bytes(TensorType type, int64_t columns) {
  const int64_t per_32 = type == TensorType::F16    ? 64
                         : type == TensorType::F32  ? 128
                         : type == TensorType::Q8_0 ? blocks::Q8_0::kFormat.bytes
                                                    : blocks::Q4_0::kFormat.bytes;
  return columns * per_32 / 32;
}

HWY_INLINE void prefetch_cached(TensorType type, const std::byte* row, int64_t first, int64_t count) {
  const int64_t end = cached_bytes(type, first + count);
  for (int64_t at = cached_bytes(type, first); at < end; at += 64) prefetch_line(row + at);
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
