#pragma once

// Reading scattered rows of a tensor that stays in its file.

#include <span>
#include <vector>

#include "format/gguf.h"

namespace lockstep {

// Starts reading the rows from disk and returns at once.
void prefetch_rows(const Tensor& table, std::span<const int64_t> indices);
// The rows' values, one row after another.
std::vector<float> read_rows(const Tensor& table, std::span<const int64_t> indices);
// Takes all that reading the rows has mapped out of the process's resident memory.
void release_rows(const Tensor& table, std::span<const int64_t> indices);

}  // namespace lockstep
