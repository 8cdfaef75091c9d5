#include "backend/cuda/runtime.h"

#include "base/error.h"
#include "base/log.h"

namespace lockstep::gpu {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

StreamHandle make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return StreamHandle(stream);
}

EventHandle make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return EventHandle(event);
}

Buffer allocate_pinned(int64_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
        ("pinning " + size_text(bytes) + " of RAM").c_str());
  return {static_cast<std::byte*>(memory), cudaFreeHost};
}

int card_attribute(int card, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, card), "asking about a card");
  return value;
}

}  // namespace lockstep::gpu
