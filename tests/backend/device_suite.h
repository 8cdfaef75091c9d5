#pragma once

// One suite holds every device, and the CPU on each instruction set that this machine has, to the scalar reference.

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "backend/device.h"
#include "support/models.h"
#include "support/random_weights.h"

namespace lockstep::test {

// Puts arrays on a device, and keeps them there until it is destroyed.
class Workbench {
 public:
  explicit Workbench(Device& device) : device(device) {}

  // Arrays have gaps between their heads and tokens, are aligned to no more than a float, and start as NaN.
  View empty(int64_t tokens, int64_t heads, int64_t width);
  View put(std::span<const float> values, int64_t tokens, int64_t heads = 1);
  IndexView put_indices(std::span<const int32_t> values, int64_t tokens);
  const float* put_vector(std::span<const float> values) { return put(values, 1).data; }

  std::vector<float> get(View array);
  std::vector<int32_t> get(IndexView array);

  // Stores the rows in new pages, in which all else is NaN, and returns the page table.
  std::byte* const* put_rows(TensorType type, int64_t width, std::span<const float> values);
  CachedRows cached(TensorType type, int64_t width, std::vector<RowRange> ranges);

  Device& device;

 private:
  std::byte* poisoned(int64_t bytes);

  std::vector<Buffer> buffers_;
  std::vector<std::vector<std::byte*>> page_tables_;
  std::vector<std::vector<RowRange>> ranges_;
};

struct DeviceKind {
  std::string name;
  std::function<std::unique_ptr<Device>(int threads)> make;
};

class DeviceTest : public testing::TestWithParam<DeviceKind> {
 public:
  void TearDown() override;

 protected:
  template <class Run>
  auto on_device(const Run& run, int threads = 3) {
    const std::unique_ptr<Device> device = GetParam().make(threads);
    Workbench bench(*device);
    return run(bench);
  }
  template <class Run>
  auto on_reference(const Run& run) {
    const std::unique_ptr<Device> device = make_reference();
    Workbench bench(*device);
    return run(bench);
  }

  std::vector<float> floats(int64_t count, float deviation = 1) { return random_floats(random, count, deviation); }
  int64_t integer(int64_t least, int64_t most) { return random_integer(random, least, most); }

  Random random{20270102};

 private:
  static std::unique_ptr<Device> make_reference();
};

}  // namespace lockstep::test
