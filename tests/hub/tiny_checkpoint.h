#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace lockstep::test {

// A model of one block, width 32, 2 heads and 1 key/value head of 16, and feed-forward width 40.
struct TinyCheckpoint {
  using Shape = std::vector<int64_t>;  // slowest dimension first

  explicit TinyCheckpoint(const std::string& architecture = "LlamaForCausalLM");

  // A tensor's values. They follow from its name, and F16 and BF16 hold them exactly.
  std::vector<float> values(const std::string& tensor) const;

  // The contents of each of the folder's files.
  std::map<std::string, std::string> files() const;

  nlohmann::json config;
  nlohmann::json tokenizer;
  nlohmann::json tokenizer_config;
  std::map<std::string, Shape> shapes;
  std::string dtype = "BF16";
  int shards = 1;
};

std::string safetensors_bytes(std::string_view header, std::string_view data);

}  // namespace lockstep::test
