#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "base/file_io.h"

namespace lockstep {

// Writes a float32 matrix in NumPy's .npy format, row by row. `path` appears whole or not at all.
class NpyWriter {
 public:
  NpyWriter(const std::filesystem::path& path, int64_t rows, int64_t columns);

  void write_row(std::span<const float> row);
  void commit();  // after the last row

 private:
  AtomicFile file_;
  int64_t rows_left_;
  int64_t columns_;
};

}  // namespace lockstep
