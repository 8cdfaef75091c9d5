#include "backend/cpu/packed_experts.h"

#include "backend/cpu/products.h"
#include "base/stopwatch.h"

namespace lockstep {

PackedExperts::PackedExperts(CpuDevice& device, const ExpertSources& sources)
    : HostExperts(sources), device_(device), memory_(device, count() * layout().bytes), packed_(count()) {
  while (!sources.gate.mapped && pack_some()) {  // the source will not last
  }
}

void PackedExperts::fetch(ExpertShares shares, Errand& /*meanwhile*/, const Use& use) {
  std::vector<int32_t> missing;
  for (const ExpertShare& share : shares) {
    if (!packed_[share.expert]) missing.push_back(share.expert);
  }
  pack(missing);
  pin(memory_);
  use(shares);
}

bool PackedExperts::prepare_some() { return pack_some() || pin(memory_); }

bool PackedExperts::pack_some() {
  constexpr int64_t kBytesPerThread = 8 << 20;  // a few milliseconds
  const int64_t most = ceil_div(kBytesPerThread * device_.workers().threads(), layout().bytes);
  std::vector<int32_t> missing;
  for (int32_t expert = 0; expert < count() && std::ssize(missing) < most; ++expert) {
    if (!packed_[expert]) missing.push_back(expert);
  }
  pack(missing);
  return !missing.empty();
}

void PackedExperts::pack(std::span<const int32_t> experts) {
  if (experts.empty()) return;
  const Stopwatch packing;
  constexpr size_t kExpertsAtOnce = 8;  // bounds the pages of the file that stay mapped
  const ExpertSources& from = sources();
  for (size_t first = 0; first < experts.size(); first += kExpertsAtOnce) {
    std::vector<MatrixToPack> matrices;
    for (const int32_t expert : experts.subspan(first, std::min(kExpertsAtOnce, experts.size() - first))) {
      matrices.push_back({&from.gate, expert, address(expert) + layout().gate.offset});
      matrices.push_back({&from.up, expert, address(expert) + layout().up.offset});
      matrices.push_back({&from.down, expert, address(expert) + layout().down.offset});
    }
    pack_matrices(device_.workers(), matrices);
    for (const MatrixSource* source : {&from.gate, &from.up, &from.down}) release_source(*source);
  }
  for (const int32_t expert : experts) packed_[expert] = true;
  device_.seconds_packing_experts() += packing.seconds();
}

}  // namespace lockstep
