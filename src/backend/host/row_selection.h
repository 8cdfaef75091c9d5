#pragma once

#include <functional>
#include <span>

#include "backend/operations.h"

namespace lockstep {

// Writes the indexer's score of each of `rows`.
using RowScorer = std::function<void(std::span<const int32_t> rows, float* scores)>;

// Whether Device::select has anything to write for this token.
bool needs_selection(const Indexing& indexing, IndexView selection, int64_t token);

// At most how many rows the token ranks.
int64_t rows_ranked(const Indexing& indexing, int64_t token);

// The ranking half of Device::select, for one token, in host memory.
void select_rows(const Indexing& indexing, IndexView selection, int64_t token, const RowScorer& score);

}  // namespace lockstep
