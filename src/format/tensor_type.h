#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace lockstep {

// The values are GGUF's type ids, but for MXFP8: files give it id 43 too, and only a tensor's size tells it apart.
enum class TensorType : uint32_t {
  F32 = 0,
  F16 = 1,
  Q4_0 = 2,
  Q4_1 = 3,
  Q5_0 = 6,
  Q5_1 = 7,
  Q8_0 = 8,
  Q8_1 = 9,
  Q2_K = 10,
  Q3_K = 11,
  Q4_K = 12,
  Q5_K = 13,
  Q6_K = 14,
  Q8_K = 15,
  IQ2_XXS = 16,
  IQ2_XS = 17,
  IQ3_XXS = 18,
  IQ1_S = 19,
  IQ4_NL = 20,
  IQ3_S = 21,
  IQ2_S = 22,
  IQ4_XS = 23,
  I8 = 24,
  I16 = 25,
  I32 = 26,
  I64 = 27,
  F64 = 28,
  IQ1_M = 29,
  BF16 = 30,
  TQ1_0 = 34,
  TQ2_0 = 35,
  MXFP4 = 39,
  NVFP4 = 40,
  Q1_0 = 41,
  Q2_0 = 42,
  F8_E4M3 = 43,
  MXFP8 = 0x10000 + 43,
};

struct TypeInfo {
  std::string_view name;  // "Q4_K"
  int64_t block_values;
  int64_t block_bytes;
};

const TypeInfo& type_info(TensorType type);

// Between types and the ids in a file. Id 43 gives F8_E4M3.
std::optional<TensorType> type_from_id(uint32_t id);
constexpr uint32_t type_id(TensorType type) { return static_cast<uint32_t>(type) & 0xFFFF; }

// The name of a type that only ik_llama.cpp reads, or nothing.
std::optional<std::string_view> ik_type_name(uint32_t id);

// The size of `values` values, which must be whole blocks.
int64_t row_bytes(TensorType type, int64_t values);

// Decodes out.size() values, which must be whole blocks. `blocks` needs no alignment.
void decode_row(TensorType type, const std::byte* blocks, std::span<float> out);

}  // namespace lockstep
