#include "backend/cuda/cuda_device.h"
#include "backend/cuda/runtime.h"
#include "base/error.h"
#include "base/log.h"

namespace lockstep {
namespace {

CudaCard examine_card(int index) {
  cudaDeviceProp properties{};
  gpu::check(cudaGetDeviceProperties(&properties, index), "asking about the card");
  const int capability = 10 * properties.major + properties.minor;
  if (capability < 75) fail("{} is sm_{}, and the kernels need sm_75 or later", properties.name, capability);
  if (properties.memoryPoolsSupported == 0) fail("the driver has no memory pools for {}", properties.name);
  gpu::check(cudaSetDevice(index), "opening the card");
  if (gpu::kernel_architecture() == 0) {
    fail("this build has no kernels for {}. Run scripts/setup -DCMAKE_CUDA_ARCHITECTURES={}", properties.name,
         capability);
  }
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  gpu::check(cudaMemGetInfo(&free_bytes, &total_bytes), "asking for free memory");
  return {index, properties.name, static_cast<int64_t>(total_bytes), static_cast<int64_t>(free_bytes)};
}

}  // namespace

std::vector<CudaCard> find_cuda_cards(const std::set<int>& wanted) {
  int driver = 0;
  int count = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return {};
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    if (status != cudaErrorNoDevice) log_line("No GPU is used: {}", cudaGetErrorString(status));
    return {};
  }
  std::vector<CudaCard> cards;
  for (int index = 0; index < count; ++index) {
    if (!wanted.empty() && !wanted.contains(index)) continue;
    try {
      cards.push_back(examine_card(index));
    } catch (const Error& error) {
      log_line("Skipping CUDA{}: {}", index, error.what());
    }
  }
  return cards;
}

}  // namespace lockstep
