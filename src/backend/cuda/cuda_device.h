#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "backend/accelerator.h"
#include "backend/footprint.h"

namespace lockstep {

struct CudaCard {
  int index;
  std::string name;
  int64_t total_bytes;
  int64_t free_bytes;  // after the driver has taken its share for this process
};

// The cards that this build can use. Any other is named on standard error. Empty without a driver or a CUDA build.
// Looking at a card takes some of its memory for good, so only the `wanted` indices are looked at, if there are any.
std::vector<CudaCard> find_cuda_cards(const std::set<int>& wanted = {});

std::unique_ptr<Accelerator> make_cuda_device(int index);

// Needs neither a card nor a CUDA build.
const Footprint& cuda_footprint();

}  // namespace lockstep
