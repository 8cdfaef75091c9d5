#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "support/models.h"

namespace lockstep::test {

inline constexpr std::array kAllGoldens = {
    "llama",        "qwen2",          "qwen3",      "qwen3moe",  "deepseek2-lite", "deepseek2-legacy",
    "deepseek2-v3", "deepseek2-q4km", "deepseek32", "deepseek4", "deepseek41"};

inline std::string golden_name(const testing::TestParamInfo<const char*>& info) {
  std::string name = info.param;
  std::ranges::replace(name, '-', '_');
  return name;
}

// A test's parameter.
using GoldenAndCache = std::tuple<const char*, TensorType>;

inline auto every_golden_and_cache() {
  return testing::Combine(testing::ValuesIn(kAllGoldens),
                          testing::Values(TensorType::F16, TensorType::F32, TensorType::Q8_0, TensorType::Q4_0));
}

inline std::string golden_and_cache_name(const testing::TestParamInfo<GoldenAndCache>& info) {
  return golden_name({std::get<0>(info.param), info.index}) + "_" +
         std::string(type_info(std::get<1>(info.param)).name);
}

}  // namespace lockstep::test
