#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace lockstep::test {

struct NpyArray {
  std::vector<int64_t> shape;  // slowest dimension first, as in NumPy
  std::vector<float> values;
};

// Reads a float32 array in C order.
NpyArray read_npy(const std::filesystem::path& path);

}  // namespace lockstep::test
