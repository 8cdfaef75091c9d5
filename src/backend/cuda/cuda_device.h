#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/device.h"

namespace lockstep {

struct CudaCard {
  int index;
  std::string name;
  int64_t total_bytes;
  int64_t free_bytes;  // after the driver has taken its share for this process
};

// The cards that this build can use. Any other is named on standard error. Empty without a driver or a CUDA build.
std::vector<CudaCard> find_cuda_cards();

std::unique_ptr<Device> make_cuda_device(int index);

// The most that one operation takes from the device's scratch for itself. Larger work is done in slices.
constexpr int64_t kCudaOperationBytes = int64_t{256} << 20;

}  // namespace lockstep
