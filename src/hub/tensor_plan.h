#pragma once

#include <set>
#include <string>
#include <vector>

#include "hub/model_config.h"

namespace lockstep::hub {

// How one GGUF tensor is made from a checkpoint's.
struct PlannedTensor {
  std::string name;
  std::vector<std::string> sources;  // one, or one for each expert
  std::vector<int64_t> shape;        // of each source, fastest dimension first
  bool is_stack = false;             // of experts, along a further dimension
  bool keeps_f32 = false;
  int64_t interleaved_head = 0;  // the size of the heads whose two halves are to be interleaved, or 0
};

// `names` are the checkpoint's tensors. An Error names one that is missing, or that the architecture has no use for.
std::vector<PlannedTensor> plan_tensors(const ModelConfig& model, std::set<std::string> names);

}  // namespace lockstep::hub
