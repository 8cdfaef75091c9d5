#pragma once

// The ranking half of Device::select, for one token, in host memory.

#include <span>
#include <vector>

#include "backend/operations.h"

namespace lockstep {

// Whether Device::select has anything to write for this token.
bool needs_selection(const Indexing& indexing, IndexView selection, int64_t token);

// The rows that a token ranks, in ascending order: all that it sees, or those of its candidate blocks.
class RankedRows {
 public:
  RankedRows(const Indexing& indexing, int64_t token);

  bool is_all() const { return blocks_ == nullptr; }
  int64_t size() const { return size_; }
  int64_t operator[](int64_t place) const {
    return is_all() ? place : blocks_[place / block_rows_] * block_rows_ + place % block_rows_;
  }

 private:
  const int32_t* blocks_ = nullptr;
  int64_t block_rows_;
  int64_t size_;
};

// `scores` has one for each of the token's RankedRows.
void write_selection(const Indexing& indexing, IndexView selection, int64_t token, std::span<const float> scores);

}  // namespace lockstep
