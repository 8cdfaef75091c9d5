#include "backend/device_suite.h"

#include <hwy/targets.h>

#include "backend/cpu/cpu_device.h"
#include "backend/cuda/cuda_device.h"
#include "backend/reference/reference_device.h"

namespace lockstep::test {
namespace {

std::vector<DeviceKind> device_kinds() {
  std::vector<DeviceKind> kinds;
  // With each best target taken away in turn, the dispatch finds every one that has kernels.
  for (int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    const char* name = kernel_target();
    if (name == nullptr || (!kinds.empty() && kinds.back().name == name)) continue;
    kinds.push_back({name, [targets](int threads) {
                       hwy::SetSupportedTargetsForTest(targets);
                       return make_cpu_device(threads);
                     }});
  }
  hwy::SetSupportedTargetsForTest(0);
  for (const CudaCard& card : find_cuda_cards()) {
    kinds.push_back({"CUDA" + std::to_string(card.index), [card](int) { return make_cuda_device(card.index); }});
  }
  return kinds;
}

INSTANTIATE_TEST_SUITE_P(, DeviceTest, testing::ValuesIn(device_kinds()),
                         [](const auto& kind) { return kind.param.name; });

int64_t extent(const View& array) { return array.tokens * array.token_stride; }

}  // namespace

void DeviceTest::TearDown() { hwy::SetSupportedTargetsForTest(0); }

std::unique_ptr<Device> DeviceTest::make_reference() { return make_reference_device(); }

std::byte* Workbench::poisoned(int64_t bytes) {
  std::byte* memory = buffers_.emplace_back(device.allocate(bytes)).get();
  device.upload(std::vector<uint8_t>(bytes, 0xFF).data(), memory, bytes);
  return memory;
}

View Workbench::empty(int64_t tokens, int64_t heads, int64_t width) {
  View array{nullptr, tokens, heads, width, heads * (width + 1) + 2, width + 1};
  array.data = reinterpret_cast<float*>(poisoned(4 * (extent(array) + 1))) + 1;
  return array;
}

View Workbench::put(std::span<const float> values, int64_t tokens, int64_t heads) {
  const View array = empty(tokens, heads, std::ssize(values) / (tokens * heads));
  std::vector<float> image(extent(array), NAN);
  for (int64_t row = 0; row < tokens * heads; ++row) {
    std::memcpy(&image[array.at(row / heads, row % heads) - array.data], &values[row * array.width], 4 * array.width);
  }
  device.upload(image.data(), array.data, 4 * extent(array));
  return array;
}

IndexView Workbench::put_indices(std::span<const int32_t> values, int64_t tokens) {
  std::vector<float> bits(values.size());
  std::memcpy(bits.data(), values.data(), values.size_bytes());
  return put(bits, tokens).bits_as<int32_t>();
}

std::vector<float> Workbench::get(View array) {
  std::vector<float> image(array.at(array.tokens - 1, array.heads - 1) - array.data + array.width);
  device.download(array.data, image.data(), 4 * std::ssize(image));
  std::vector<float> values(array.tokens * array.heads * array.width);
  for (int64_t row = 0; row < array.tokens * array.heads; ++row) {
    std::memcpy(&values[row * array.width], &image[array.at(row / array.heads, row % array.heads) - array.data],
                4 * array.width);
  }
  return values;
}

std::vector<int32_t> Workbench::get(IndexView array) {
  const std::vector<float> bits = get(array.bits_as<float>());
  std::vector<int32_t> values(bits.size());
  std::memcpy(values.data(), bits.data(), 4 * bits.size());
  return values;
}

std::byte* const* Workbench::put_rows(TensorType type, int64_t width, std::span<const float> values) {
  const int64_t rows = std::ssize(values) / width;
  std::vector<std::byte*>& pages = page_tables_.emplace_back(ceil_div(rows, kPageRows));
  for (std::byte*& page : pages) page = poisoned(kPageRows * cached_row_bytes(type, width));
  std::vector<RowRange> ranges(rows);
  for (int64_t row = 0; row < rows; ++row) ranges[row] = {pages.data(), row, 1};
  device.store(put(values, rows), cached(type, width, ranges));
  return pages.data();
}

CachedRows Workbench::cached(TensorType type, int64_t width, std::vector<RowRange> ranges) {
  return {type, width, ranges_.emplace_back(std::move(ranges))};
}

}  // namespace lockstep::test
