#include "quality/mixes.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"

namespace lockstep {
namespace {

bool first_eighth(const TensorPlace& p) { return p.layer < p.layers / 8; }
bool first_sixteenth(const TensorPlace& p) { return p.layer < p.layers / 16; }
bool first_eighth_with_importance(const TensorPlace& p) { return first_eighth(p) && p.has_importance; }
bool first_eighth_without_importance(const TensorPlace& p) { return first_eighth(p) && !p.has_importance; }
bool first_few_tensors(const TensorPlace& p) { return p.ordinal < p.layers / 8; }
template <int64_t kCount>
bool first_layers(const TensorPlace& p) {
  return p.layer < kCount;
}
bool middle_layers(const TensorPlace& p) { return !first_eighth(p) && p.layer < 7 * p.layers / 8; }
bool ends_and_every_third(const TensorPlace& p) { return !middle_layers(p) || (p.layer - p.layers / 8) % 3 == 2; }
bool routed(const TensorPlace& p) { return p.is_routed; }
// In these two the values' matrix is a small part of the model, so its bits are cheap.
bool shared_keys(const TensorPlace& p) { return p.queries_per_key >= 4; }
bool shared_keys_or_experts(const TensorPlace& p) { return shared_keys(p) || p.experts >= 4; }

std::vector<Mix> make_mixes() {
  using enum TensorType;
  using enum TensorRole;
  const auto lowest = [](std::string_view name, int file_type, TensorType base, TensorType raised,
                         TensorType attention_output) {
    return Mix{name,
               file_type,
               base,
               {{Output, Q5_K},
                {Embedding, raised},
                {Value, Q4_K, shared_keys_or_experts},
                {Value, raised},
                {Down, raised, first_few_tensors},
                {AttentionOutput, attention_output}}};
  };
  const std::vector<Mix::Exception> medium = {{Value, Q6_K, ends_and_every_third}, {Down, Q6_K, ends_and_every_third}};
  const std::vector<Mix::Exception> non_linear = {{Value, Q5_K, shared_keys},
                                                  {Down, Q5_K, first_eighth_without_importance}};
  return {
      {"F32", 0, F32},
      {"F16", 1, F16},
      {"BF16", 32, BF16},
      {"Q8_0", 7, Q8_0},
      {"Q6_K", 18, Q6_K},
      {"Q5_K_M", 17, Q5_K, medium},
      {"Q5_K_S", 16, Q5_K},
      {"Q5_1", 9, Q5_1},
      {"Q5_0", 8, Q5_0, {{Down, Q5_1, first_eighth_with_importance}}},
      {"Q4_K_M", 15, Q4_K, medium},
      {"Q4_K_S", 14, Q4_K, {{Value, Q5_K, first_layers<4>}, {Down, Q5_K, first_eighth}}},
      {"Q4_1", 3, Q4_1},
      {"Q4_0", 2, Q4_0, {{Down, Q4_1, first_eighth_with_importance}}},
      {"IQ4_NL", 25, IQ4_NL, non_linear},
      {"IQ4_XS", 30, IQ4_XS, non_linear},
      {"MXFP4_MOE", 38, Q8_0, {{GateOrUp, MXFP4, routed}, {Down, MXFP4, routed}}},
      {"Q3_K_L", 13, Q3_K, {{Value, Q5_K}, {Down, Q5_K}, {AttentionOutput, Q5_K}}},
      {"Q3_K_M",
       12,
       Q3_K,
       {{Value, Q5_K, first_layers<2>},
        {Value, Q4_K},
        {Down, Q5_K, first_sixteenth},
        {Down, Q4_K},
        {AttentionOutput, Q4_K}}},
      {"Q3_K_S", 11, Q3_K},
      {"IQ3_M", 27, IQ3_S, {{Value, Q4_K}, {Down, Q4_K, first_eighth}, {AttentionOutput, Q4_K}}},
      {"IQ3_S", 26, IQ3_S, {{Value, Q4_K, shared_keys}}},
      {"IQ3_XS",
       22,
       IQ3_S,
       {{Value, Q4_K, shared_keys}, {Query, IQ3_XXS}, {Key, IQ3_XXS}, {GateOrUp, IQ3_XXS, middle_layers}}},
      {"IQ3_XXS",
       23,
       IQ3_XXS,
       {{Output, Q5_K},
        {Embedding, IQ3_S},
        {Value, Q4_K, shared_keys},
        {Query, IQ2_S},
        {Key, IQ2_S},
        {AttentionOutput, IQ3_S}}},
      {"Q2_K", 10, Q2_K, {{Value, Q4_K, shared_keys}, {Value, Q3_K}, {Down, Q3_K}, {AttentionOutput, Q3_K}}},
      {"Q2_K_S", 21, Q2_K, {{Value, Q4_K, shared_keys}, {Down, Q4_K, first_eighth}}, true},
      lowest("IQ2_M", 29, IQ2_S, IQ3_S, IQ3_S),
      lowest("IQ2_S", 28, IQ2_XS, IQ3_S, IQ3_S),
      lowest("IQ2_XS", 20, IQ2_XS, Q2_K, IQ2_XS),
      lowest("IQ2_XXS", 19, IQ2_XXS, Q2_K, IQ2_XXS),
      lowest("IQ1_M", 31, IQ1_M, Q2_K, IQ2_XXS),
      lowest("IQ1_S", 24, IQ1_S, Q2_K, IQ2_XXS),
  };
}

const std::vector<Mix>& all_mixes() {
  static const std::vector<Mix> mixes = make_mixes();
  return mixes;
}

struct WritableType {
  TensorType type;
  TensorType fallback;
  bool needs_importance = false;
};

constexpr auto kWritableTypes = [] {
  using enum TensorType;
  return std::to_array<WritableType>({
      {F32, F32},
      {F16, F16},
      {BF16, BF16},
      {Q8_0, F16},
      {Q5_1, F16},
      {Q5_0, F16},
      {Q4_1, F16},
      {Q4_0, F16},
      {IQ4_NL, F16},
      {MXFP4, F16},
      {Q6_K, Q8_0},
      {Q5_K, Q5_1},
      {Q4_K, Q5_0},
      {Q3_K, Q4_0},
      {Q2_K, Q4_0},
      {IQ4_XS, IQ4_NL},
      {IQ3_S, IQ4_NL},
      {IQ3_XXS, IQ4_NL, true},
      {IQ2_S, IQ4_NL, true},
      {IQ2_XS, IQ4_NL, true},
      {IQ2_XXS, IQ4_NL, true},
      {IQ1_M, IQ4_NL, true},
      {IQ1_S, IQ4_NL, true},
  });
}();

const WritableType& writable(TensorType type) { return *std::ranges::find(kWritableTypes, type, &WritableType::type); }

}  // namespace

TensorType Mix::type_for(const TensorPlace& place, int64_t columns) const {
  using enum TensorType;
  const int64_t block = type_info(base).block_values;
  if (block == 1) return base;
  const bool is_output = place.role == TensorRole::Output;
  if (is_output && (base == Q8_0 || columns % block != 0)) return Q8_0;
  const auto exception = std::ranges::find_if(exceptions, [&](const Exception& e) {
    return e.role == place.role && (e.applies == nullptr || e.applies(place));
  });
  if (exception != exceptions.end()) return exception->type;
  return is_output ? Q6_K : base;
}

const Mix* find_mix(std::string_view name) {
  const std::string wanted = upper_case(name);
  if (wanted == "COPY") return nullptr;
  for (const Mix& mix : all_mixes()) {
    const bool is_short_name = wanted.ends_with("_K") && mix.name == wanted + "_M";
    if (mix.name == wanted || is_short_name || std::to_string(mix.file_type) == wanted) return &mix;
  }
  fail("there is no mix {:?}; use one of {}", name, mix_names());
}

std::string mix_names() {
  std::string names;
  for (const Mix& mix : all_mixes()) names += std::string(mix.name) + ", ";
  return names + "COPY";
}

TensorType writable_type_named(std::string_view name) {
  std::string names;
  for (const WritableType& entry : kWritableTypes) {
    if (type_info(entry.type).name == upper_case(name)) return entry.type;
    names += " " + std::string(type_info(entry.type).name);
  }
  fail("{:?} is not a tensor type that can be written; use one of{}", name, names);
}

TensorType type_that_fits(TensorType type, int64_t columns) {
  while (columns % type_info(type).block_values != 0) type = writable(type).fallback;
  return type;
}

bool needs_importance(TensorType type) { return writable(type).needs_importance; }

}  // namespace lockstep
