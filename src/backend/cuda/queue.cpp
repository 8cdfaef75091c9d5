#include "backend/cuda/queue.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "backend/cuda/kernels.h"
#include "base/error.h"
#include "base/log.h"

namespace lockstep::gpu {
namespace {

// The pool keeps what it is given back, so a cache page or a temporary seldom costs a call to the driver's allocator,
// and never a wait.
PoolHandle make_pool(int card) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, card};
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
  PoolHandle handle(pool);
  uint64_t kept = std::numeric_limits<uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept), "creating a memory pool");
  return handle;
}

// A kernel moves a token's few values at once. A copy engine starts late, and would finish an expert's upload first.
bool suits_a_kernel(const void* on_card, int64_t bytes) {
  constexpr int64_t kMostBytes = 256 << 10;
  return bytes <= kMostBytes && bytes % 4 == 0 && reinterpret_cast<uintptr_t>(on_card) % 4 == 0;
}

}  // namespace

Queue::Queue(int card, Device& owner) : card_(card), scratch_(owner) {
  select();
  multiprocessors_ = card_attribute(card, cudaDevAttrMultiProcessorCount);
  most_shared_bytes_ = card_attribute(card, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  overlaps_launches_ = kernel_architecture() >= 90;
  stream_ = make_stream();
  pool_ = make_pool(card);
  for (StagingHalf& half : halves_) half = {allocate_pinned(kMostStagedBytes), make_event()};
}

Queue::~Queue() {
  cudaSetDevice(card_);
  cudaStreamSynchronize(stream());
}

Queue& Queue::select() {
  check(cudaSetDevice(card_), "opening a card");
  return *this;
}

int Queue::resident_threads(const void* kernel) {
  constexpr int kBlockThreads = 128;
  int& blocks = resident_blocks_[kernel];
  if (blocks == 0) {
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, kBlockThreads, 0), "loading a kernel");
  }
  return blocks * kBlockThreads;
}

Buffer Queue::allocate(int64_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&memory, std::max<int64_t>(bytes, 1), pool_.get(), stream());
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail("CUDA{} has no room for another {}. Free some of its memory, or ask for a shorter context or fewer layers",
         card_, size_text(bytes));
  }
  check(status, "allocating memory");
  return {static_cast<std::byte*>(memory), [this](std::byte* freed) {
            cudaSetDevice(card_);
            cudaFreeAsync(freed, stream());
          }};
}

void Queue::launch(const void* kernel, const LaunchShape& shape, void** arguments) {
  if (shape.blocks.x == 0 || shape.blocks.y == 0 || shape.blocks.z == 0) return;
  // Every card gives 48 KiB without being asked, and a kernel's own arrays count too.
  constexpr int64_t kPlainSharedBytes = 40 << 10;
  if (shape.shared_bytes > kPlainSharedBytes && !std::ranges::contains(large_kernels_, kernel)) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               most_shared_bytes_ - attributes.sharedSizeBytes),
          "reserving shared memory");
    large_kernels_.push_back(kernel);
  }
  // The kernel may start while the one before it runs; see await_earlier_kernels().
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{shape.blocks,
                                  dim3(shape.threads, shape.thread_rows),
                                  static_cast<size_t>(shape.shared_bytes),
                                  stream(),
                                  &overlap,
                                  overlaps_launches_ ? 1u : 0u};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "starting a kernel");
}

void Queue::copy(const void* from, void* to, int64_t bytes) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "copying");
}

void Queue::synchronise() { check(cudaStreamSynchronize(stream()), "computing"); }

std::byte* Queue::staging(int64_t bytes) {
  assert(bytes <= kMostStagedBytes);
  if (staged_ + bytes > kMostStagedBytes) {
    check(cudaEventRecord(halves_[0].read.get(), stream()), "copying");
    check(cudaEventSynchronize(halves_[1].read.get()), "copying");
    std::swap(halves_[0], halves_[1]);
    staged_ = 0;
  }
  std::byte* memory = halves_[0].memory.get() + staged_;
  staged_ += round_up(bytes, 256);
  return memory;
}

void Queue::upload(const void* host, void* to, int64_t bytes) {
  const bool fetched = suits_a_kernel(to, bytes);
  for (int64_t done = 0; done < bytes; done += kMostStagedBytes) {
    const int64_t count = std::min(kMostStagedBytes, bytes - done);
    std::byte* staged = staging(count);
    std::memcpy(staged, static_cast<const std::byte*>(host) + done, count);
    fetched ? fetch_words(*this, staged, to, count / 4) : copy(staged, static_cast<std::byte*>(to) + done, count);
  }
}

void Queue::download(const void* from, void* host, int64_t bytes) {
  if (bytes == 0 || !suits_a_kernel(from, bytes)) {
    copy(from, host, bytes);
    return synchronise();
  }
  std::byte* staged = staging(bytes);
  fetch_words(*this, from, staged, bytes / 4);
  synchronise();
  std::memcpy(host, staged, bytes);
}

}  // namespace lockstep::gpu
