#include "planner/counting_device.h"

namespace lockstep {
namespace {

class CountedExperts : public Experts {
 public:
  CountedExperts(CountingDevice& device, const ExpertSources& sources) : device_(device), layout_(sources) {}

  void mix(View x, IndexView chosen, View /*weights*/, View /*out*/) override {
    device_.count_temporaries(
        [&](Scratch& scratch) { device_.footprint().mix(scratch, layout_, x.tokens, chosen.width); });
  }

 private:
  CountingDevice& device_;
  ExpertLayout layout_;
};

}  // namespace

Buffer CountingDevice::allocate(int64_t bytes) {
  allocated_ += footprint_.allocation(bytes);
  // Not null, and never read. Without an owner it costs nothing to make.
  return {Buffer(), reinterpret_cast<std::byte*>(uintptr_t{1} << 53)};  // NOLINT(performance-no-int-to-ptr)
}

Matrix CountingDevice::load_matrix(const MatrixSource& source) {
  kernels_.matrices.insert(source.type);
  return {source.type, source.columns, source.rows, source.groups,
          allocate(source.groups * packed_bytes(source.type, source.columns, source.rows))};
}

std::unique_ptr<Experts> CountingDevice::load_experts(const ExpertSources& sources) {
  kernels_.whole_experts.insert(types_of(sources));
  expert_bytes_ += footprint_.allocation(sources.gate.groups * ExpertLayout(sources).bytes);
  return std::make_unique<CountedExperts>(*this, sources);
}

void CountingDevice::multiply(View x, std::span<const Product> products) {
  if (x.tokens > 0) count_temporaries([&](Scratch& scratch) { footprint_.multiply(scratch, x, products); });
}

void CountingDevice::attend(const Attention& attention, View out) {
  if (out.tokens == 0) return;
  const TensorType key_type = attention.history.empty() ? attention.window.type : attention.history.type;
  const bool shared = attention.values.empty();
  kernels_.attention.insert({.key_type = key_type,
                             .value_type = shared ? key_type : attention.values.type,
                             .heads = out.heads,
                             .key_width = attention.queries.width,
                             .value_width = out.width,
                             .groups = shared ? 0 : attention.values.width / out.width,
                             .windowed = !attention.window.empty(),
                             .selective = attention.selection.data != nullptr});
  count_temporaries([&](Scratch& scratch) { footprint_.attend(scratch, attention, out); });
}

void CountingDevice::select(const Indexing& indexing, IndexView selection) {
  kernels_.indexers.emplace(indexing.queries.heads, indexing.queries.width);
  count_temporaries([&](Scratch& scratch) { footprint_.select(scratch, indexing, selection); });
}

}  // namespace lockstep
