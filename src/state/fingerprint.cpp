#include "state/fingerprint.h"

#include <algorithm>

#include "base/mapped_file.h"
#include "state/checksum.h"

namespace lockstep {
namespace {

constexpr size_t kWhollyHashedModel = 32 << 20;
constexpr size_t kSamples = 8;
constexpr size_t kSampleBytes = 4096;

void add_item(Checksum& sum, int64_t item) { sum.add_number(item); }
void add_item(Checksum& sum, double item) { sum.add(std::as_bytes(std::span(&item, 1))); }
void add_item(Checksum& sum, const std::string& item) { sum.add_text(item); }

void add_settings(Checksum& sum, const Metadata& metadata) {
  const std::string prefix = metadata.string("general.architecture") + ".";
  for (const auto& [key, value] : metadata.entries()) {
    if (!key.starts_with(prefix)) continue;
    sum.add_text(key);
    const auto add_items = [&](const auto& items) {
      sum.add_number(std::ssize(items));
      for (const auto& item : items) add_item(sum, item);
    };
    std::visit(add_items, value.items);
  }
}

// Evenly spaced, from the first byte to the last.
std::vector<std::span<const std::byte>> samples_of(std::span<const std::byte> bytes, bool whole) {
  if (whole || bytes.size() <= kSamples * kSampleBytes) return {bytes};
  std::vector<std::span<const std::byte>> samples(kSamples);
  for (size_t i = 0; i < kSamples; ++i) {
    samples[i] = bytes.subspan((bytes.size() - kSampleBytes) * i / (kSamples - 1), kSampleBytes);
  }
  return samples;
}

}  // namespace

Fingerprint fingerprint_of(const Gguf& file) {
  std::vector<const Tensor*> tensors;
  size_t total = 0;
  for (const Tensor& tensor : file.tensors()) {
    tensors.push_back(&tensor);
    total += tensor.bytes.size();
  }
  std::ranges::sort(tensors, {}, &Tensor::name);
  const bool whole = total <= kWhollyHashedModel;
  // Asked for together, the samples are read in parallel and without read-ahead.
  for (const Tensor* tensor : tensors) std::ranges::for_each(samples_of(tensor->bytes, whole), prefetch_pages);

  Checksum sum;
  add_settings(sum, file.metadata());
  for (const Tensor* tensor : tensors) {
    sum.add_text(tensor->name);
    sum.add_number(type_id(tensor->type));
    for (const int64_t extent : tensor->shape) sum.add_number(extent);
    for (const std::span<const std::byte> sample : samples_of(tensor->bytes, whole)) {
      fetch_pages(sample);
      sum.add(sample);
    }
    release_pages(tensor->bytes);  // the system maps far more than each sample
  }
  return sum.wide_value();
}

}  // namespace lockstep
