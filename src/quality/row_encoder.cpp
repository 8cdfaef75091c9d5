#include "quality/row_encoder.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numbers.h"

namespace lockstep {
namespace {

constexpr const char* kGgmlLibrary = "libggml-base.so.0";

// The library stays open, since it keeps the tables of the IQ types.
template <class Function>
void find_in_ggml(Function*& function, const char* name, TensorType type) {
  void* library = dlopen(kGgmlLibrary, RTLD_NOW | RTLD_LOCAL);
  function = library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
  if (function != nullptr) return;
  const std::string_view cause = dlerror();
  // The system's own words do not say why.
  if (cause.contains("failed to map")) fail("{}: out of memory, or its disk is mounted noexec", cause);
  fail(
      "writing {} needs ggml's library {}, which comes with llama.cpp ({}); in a checkout scripts/setup "
      "installs it, or name its folder in LD_LIBRARY_PATH",
      type_info(type).name, kGgmlLibrary, cause);
}

uint16_t float_to_bfloat(float finite) {
  const uint32_t bits = float_bits(finite);
  return static_cast<uint16_t>((bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16);
}

template <class Convert>
bool encode_halves(std::span<const float> values, uint16_t infinity, std::byte* __restrict out, Convert convert) {
  int overflows = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t bits = convert(values[i]);
    overflows |= (bits & infinity) == infinity;
    store_unaligned(out + 2 * i, bits);
  }
  return overflows == 0;
}

}  // namespace

RowEncoder::RowEncoder(TensorType type) : type_(type) {
  if (type_info(type).block_values == 1) return;
  find_in_ggml(quantise_, "ggml_quantize_chunk", type);
  find_in_ggml(is_valid_, "ggml_validate_row_data", type);
}

bool RowEncoder::encode(std::span<const float> values, int64_t columns, const float* weights,
                        std::span<std::byte> out) const {
  if (type_ == TensorType::F16)
    return encode_halves(values, 0x7C00, out.data(), [](float v) { return float_to_half(v); });
  if (type_ == TensorType::BF16)
    return encode_halves(values, 0x7F80, out.data(), [](float v) { return float_to_bfloat(v); });
  if (type_ == TensorType::F32) {
    std::memcpy(out.data(), values.data(), out.size());
    return true;
  }
  // No block's 16-bit scale reaches this far, and some quantisers abort when their sums overflow.
  constexpr float kLargestValue = 1e9f;
  if (std::ranges::count_if(values, [](float value) { return std::abs(value) > kLargestValue; }) > 0) return false;
  const auto id = static_cast<int>(type_id(type_));
  quantise_(id, values.data(), out.data(), 0, std::ssize(values) / columns, columns, weights);
  return is_valid_(id, out.data(), out.size());
}

}  // namespace lockstep
