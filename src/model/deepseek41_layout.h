#pragma once

// Which layers of V4.1 write compressed rows and select among them, and which borrow both.

#include "model/loader.h"

namespace lockstep {

// Other converters give the name deepseek41 to other keys and tensors. An Error names such a file's kind.
void refuse_other_dialects(const Loader& loader);

struct LayerRole {
  int64_t ratio = 0;  // 0 for a layer that sees its window only
  bool writes_rows = false;
  bool selects = false;
  Indexing::Candidates candidates = Indexing::Candidates::Ignore;
};

struct SharingPlan {
  std::vector<LayerRole> roles;  // by layer
  int64_t candidate_blocks = 0;  // 0 without a candidate step
  int64_t block_rows = 1;
};

SharingPlan read_sharing_plan(const Loader& loader);

}  // namespace lockstep
