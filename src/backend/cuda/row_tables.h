#pragma once

#include <array>

#include "backend/cuda/queue.h"
#include "backend/operations.h"

namespace lockstep::gpu {

// CachedRows with its ranges and their page lists on the card.
struct RowTable {
  const RowRange* ranges = nullptr;  // each counts from the start of `pages`
  std::byte* const* pages = nullptr;
  TensorType type = TensorType::F32;
  int64_t row_size = 0;

  LOCKSTEP_HOST_DEVICE bool empty() const { return ranges == nullptr; }
  LOCKSTEP_HOST_DEVICE int64_t count(int64_t token) const { return empty() ? 0 : ranges[token].count; }
  LOCKSTEP_HOST_DEVICE const std::byte* row(int64_t token, int64_t index) const {
    return RowRange{pages, ranges[token].first}.row(index, row_size);
  }
};

// Up to three in one upload, to scratch.
std::array<RowTable, 3> upload_rows(Queue& queue, const std::array<CachedRows, 3>& all_rows);

}  // namespace lockstep::gpu
