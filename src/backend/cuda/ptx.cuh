#pragma once

// The instructions that C++ does not reach, each with its equivalent for the cards that lack it.

#include <cstdint>

namespace lockstep::gpu {

// A kernel may start while the one before it still runs, so every kernel calls this before it writes anything or reads
// that kernel's results. All kernels before that one have finished.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void prefetch(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// For weights, which would only push activations out of L1. Declared read-only, the load would be moved down to its
// use, behind the waits that it is meant to overlap.
__device__ inline uint32_t load_once(const uint32_t* global) {
  uint32_t word;
  asm volatile("ld.global.L1::no_allocate.u32 %0, [%1];" : "=r"(word) : "l"(global));
  return word;
}

__device__ inline uint32_t shared_address(const void* shared) { return __cvta_generic_to_shared(shared); }

// Starts a copy to shared memory. finish_copies() waits for those of the whole block.
template <class T>
__device__ inline void start_copy(const T* global, T* shared) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global) : "memory");
  } else {
    static_assert(sizeof(T) == 4);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(shared)), "l"(global) : "memory");
  }
#else
  *shared = *global;
#endif
}

__device__ inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

__device__ inline float widen_half(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline uint16_t narrow_to_half(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ inline uint32_t half_pair(float low, float high) {
  return narrow_to_half(low) | uint32_t{narrow_to_half(high)} << 16;
}

// Loads matrices of 8 lines of 16 bytes. Lane 8i + r names line r of matrix i, and lane l gets word l % 4 of line l
// / 4.
__device__ inline uint2 load_two_matrices(const void* line) {
  uint2 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(m.x), "=r"(m.y)
               : "r"(shared_address(line)));
  return m;
}

__device__ inline uint4 load_four_matrices(const void* line) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(shared_address(line)));
  return m;
}

__device__ inline uint4 load_four_matrices_transposed(const void* line) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(shared_address(line)));
  return m;
}

// Tensor-core products, sums[16, 8] += a[16, K] · b[8, K]. With g = lane / 4 and t = lane % 4, a lane holds sums
// (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1), and word t of each 16 bytes of: row g of a (x, then z), row
// g + 8 of a (y, then w) and row g of b.

// K = 16 signed bytes.
__device__ inline void multiply_bytes(int32_t (&sums)[4], uint32_t upper, uint32_t lower, uint32_t b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(upper), "r"(lower), "r"(b));
#else
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[2 * half]), "+r"(sums[2 * half + 1])
        : "r"(half == 0 ? upper : lower), "r"(b));
  }
#endif
}

// K = 32 signed bytes.
__device__ inline void multiply_bytes(int32_t (&sums)[4], uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  multiply_bytes(sums, a.x, a.y, b.x);
  multiply_bytes(sums, a.z, a.w, b.y);
#endif
}

// K = 16 halves.
__device__ inline void multiply_halves(float (&sums)[4], uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(half == 0 ? a.x : a.z), "r"(half == 0 ? a.y : a.w), "r"(half == 0 ? b.x : b.y));
  }
#endif
}

}  // namespace lockstep::gpu
