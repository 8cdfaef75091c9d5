#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "backend/view.h"

namespace lockstep::gpu {

// Turns a failure into an Error: "CUDA failed while <doing>: ...".
void check(cudaError_t status, const char* doing);

template <class Pointer, cudaError_t (*kDestroy)(Pointer)>
struct Destroyer {
  void operator()(Pointer handle) const { kDestroy(handle); }
};
template <class Pointer, cudaError_t (*kDestroy)(Pointer)>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<Pointer, kDestroy>>;

using StreamHandle = Handle<cudaStream_t, cudaStreamDestroy>;
using EventHandle = Handle<cudaEvent_t, cudaEventDestroy>;
using PoolHandle = Handle<cudaMemPool_t, cudaMemPoolDestroy>;

// These three belong to the selected card.
StreamHandle make_stream();
EventHandle make_event(unsigned flags = cudaEventDisableTiming);
Buffer allocate_pinned(int64_t bytes);  // host memory that every card can address

int card_attribute(int card, cudaDeviceAttr attribute);

// The architecture that the selected card's kernels were compiled for, such as 90, or 0 if none of them suits it.
int kernel_architecture();

}  // namespace lockstep::gpu
