#include "quality/tensor_roles.h"

namespace lockstep {

TensorRole role_of(const Tensor& tensor, const Gguf& file) {
  using enum TensorRole;
  // The first that is found in the name counts.
  constexpr std::pair<std::string_view, TensorRole> kParts[] = {
      {"_norm.", Fixed},         {".ffn_gate_inp.", Fixed},
      {".hc_", Fixed},           {"output_hc_", Fixed},
      {"_ape.", Fixed},          {".engram_gate.", Fixed},
      {".indexer.proj.", Fixed}, {"token_embd.", Embedding},
      {".attn_q.", Query},       {".attn_k.", Key},
      {".attn_v.", Value},       {".attn_qkv.", Value},
      {".attn_kv_b.", Value},    {".attn_output.", AttentionOutput},
      {".ffn_gate", GateOrUp},   {".ffn_up", GateOrUp},
      {".ffn_down", Down},
  };
  const bool holds_integers = type_info(tensor.type).block_values == 1 && type_info(tensor.type).name[0] == 'I';
  if (tensor.rows() == 1 || holds_integers || !tensor.name.ends_with(".weight")) return Fixed;
  if (tensor.name == (file.find("output.weight") != nullptr ? "output.weight" : "token_embd.weight")) return Output;
  for (const auto& [part, role] : kParts) {
    if (tensor.name.contains(part)) return role;
  }
  return Other;
}

}  // namespace lockstep
