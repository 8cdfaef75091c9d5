#include "backend/cpu/cpu_device.h"

#include "backend/cpu/attention.h"
#include "backend/cpu/experts.h"
#include "backend/cpu/packed_experts.h"
#include "backend/cpu/products.h"
#include "backend/host/host_memory.h"
#include "base/error.h"

namespace lockstep {
namespace {

const char* checked_target() {
  if (kernel_target() == nullptr) fail("this processor is not supported: it needs AVX2 with FMA, or 64-bit NEON");
  return kernel_target();
}

class CpuFootprint : public Footprint {
 public:
  explicit CpuFootprint(int threads) : threads_(threads) { checked_target(); }

  void multiply(Scratch& scratch, View x, std::span<const Product> products) const override {
    scratch.take<std::byte>(multiply_scratch_bytes(x, products));
  }
  void attend(Scratch& scratch, const Attention& attention, View out) const override {
    scratch.take<std::byte>(attention_scratch_bytes(attention, out, threads_));
  }
  void select(Scratch& scratch, const Indexing& indexing, IndexView /*selection*/) const override {
    scratch.take<std::byte>(selection_scratch_bytes(indexing, threads_));
  }
  void run_experts(Scratch& scratch, const ExpertLayout& layout, int64_t rows) const override {
    scratch.take<std::byte>(expert_scratch_bytes(layout, rows));
  }
  void mix(Scratch& scratch, const ExpertLayout& layout, int64_t tokens, int64_t used) const override {
    const int64_t rows = std::min(tokens * used, expert_wave_rows(layout));
    scratch.view(rows, 1, layout.width);
    run_experts(scratch, layout, rows);
  }

 private:
  int threads_;
};

}  // namespace

CpuDevice::CpuDevice(int threads) : HostDevice(threads, cpu_row_kernels()), target_(checked_target()) {}

// Matrices smaller than a huge page share them, which spares a small model most of its TLB misses.
Buffer CpuDevice::allocate_weights(int64_t bytes) {
  constexpr int64_t kArenaBytes = 32 << 20;  // what is never handed out is never resident
  if (bytes > kArenaBytes / 4) return allocate(bytes);
  if (!weight_arena_ || arena_used_ + bytes > kArenaBytes) {
    weight_arena_ = allocate_host(kArenaBytes);
    arena_used_ = 0;
  }
  Buffer part(weight_arena_, weight_arena_.get() + arena_used_);
  arena_used_ += round_up(bytes, 64);
  return part;
}

Matrix CpuDevice::load_matrix(const MatrixSource& source) {
  const int64_t group_bytes = packed_bytes(source.type, source.columns, source.rows);
  Matrix matrix{source.type, source.columns, source.rows, source.groups, allocate_weights(source.groups * group_bytes)};
  std::vector<MatrixToPack> groups;
  groups.reserve(source.groups);
  for (int64_t g = 0; g < source.groups; ++g) groups.push_back({&source, g, matrix.data.get() + g * group_bytes});
  pack_matrices(workers(), groups);
  return matrix;
}

std::unique_ptr<Experts> CpuDevice::load_experts(const ExpertSources& sources) {
  return make_cpu_experts(*this, std::make_shared<PackedExperts>(*this, sources));
}

void CpuDevice::multiply(View x, std::span<const Product> products) { multiply_on_cpu(*this, x, products); }

void CpuDevice::attend(const Attention& attention, View out) { attend_on_cpu(*this, attention, out); }

void CpuDevice::select(const Indexing& indexing, IndexView selection) { select_on_cpu(*this, indexing, selection); }

void CpuDevice::run_experts(const ExpertLayout& layout, std::span<const ExpertJob> jobs, View x, View out,
                            Errand errand) {
  run_experts_on_cpu(*this, layout, jobs, x, out, std::move(errand));
}

std::unique_ptr<Device> make_cpu_device(int threads) { return std::make_unique<CpuDevice>(threads); }

std::unique_ptr<Footprint> make_cpu_footprint(int threads) { return std::make_unique<CpuFootprint>(threads); }

}  // namespace lockstep
