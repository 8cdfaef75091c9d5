#include "backend/cpu/packed_experts.h"

#include <unistd.h>

#include <numeric>

#include "backend/cpu/products.h"

namespace lockstep {

PackedExperts::PackedExperts(CpuDevice& device, const ExpertSources& sources)
    : device_(device), sources_(sources), layout_(sources), packed_(sources.gate.groups) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t bytes = round_up(count() * layout_.bytes, page);
  buffer_ = device.allocate(bytes + page);
  storage_ = {buffer_.get() + (-reinterpret_cast<uintptr_t>(buffer_.get()) & (page - 1)), static_cast<size_t>(bytes)};
  if (!sources.gate.mapped) pack_all();  // the source will not last
}

void PackedExperts::pack(std::span<const int32_t> experts) {
  std::vector<int32_t> missing;
  std::ranges::copy_if(experts, std::back_inserter(missing), [&](int32_t expert) { return !packed_[expert]; });
  std::ranges::sort(missing);
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());

  constexpr size_t kExpertsAtOnce = 8;  // bounds the pages of the file that stay mapped
  for (size_t first = 0; first < missing.size(); first += kExpertsAtOnce) {
    std::vector<MatrixToPack> matrices;
    for (const int32_t expert : std::span(missing).subspan(first, std::min(kExpertsAtOnce, missing.size() - first))) {
      std::byte* out = storage_.data() + expert * layout_.bytes;
      matrices.push_back({&sources_.gate, expert, out + layout_.gate.offset});
      matrices.push_back({&sources_.up, expert, out + layout_.up.offset});
      matrices.push_back({&sources_.down, expert, out + layout_.down.offset});
    }
    pack_matrices(device_.workers(), matrices);
    for (const MatrixSource* source : {&sources_.gate, &sources_.up, &sources_.down}) release_source(*source);
  }
  for (const int32_t expert : missing) packed_[expert] = true;
}

void PackedExperts::pack_all() {
  std::vector<int32_t> all(count());
  std::iota(all.begin(), all.end(), 0);
  pack(all);
}

}  // namespace lockstep
