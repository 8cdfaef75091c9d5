#include "backend/host/row_selection.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "backend/arithmetic.h"

namespace lockstep {
namespace {

// Writes the indices of the `count` best keys. `keys` ascend by index, and so does the result.
void write_best(const std::vector<uint64_t>& keys, int64_t count, int32_t* out) {
  std::vector<uint64_t> ranked = keys;
  std::nth_element(ranked.begin(), ranked.begin() + count - 1, ranked.end(), std::greater<>());
  for (const uint64_t key : keys) {
    if (key >= ranked[count - 1]) *out++ = ranked_index(key);
  }
}

bool has_too_many_blocks(const Indexing& indexing, int64_t token, Indexing::Candidates role) {
  return indexing.candidates == role && indexing.keys.count(token) > indexing.blocks.width * indexing.block_rows;
}

std::vector<int32_t> rows_to_rank(const Indexing& indexing, int64_t token) {
  const int64_t visible = indexing.keys.count(token);
  std::vector<int32_t> rows;
  if (!has_too_many_blocks(indexing, token, Indexing::Candidates::Obey)) {
    rows.resize(visible);
    std::iota(rows.begin(), rows.end(), 0);
    return rows;
  }
  for (const int32_t block : std::span(indexing.blocks.at(token), indexing.blocks.width)) {
    const int64_t end = std::min(visible, (block + 1) * indexing.block_rows);
    for (int64_t row = block * indexing.block_rows; row < end; ++row) rows.push_back(static_cast<int32_t>(row));
  }
  return rows;
}

void pick_blocks(const Indexing& indexing, int64_t token, const std::vector<uint64_t>& row_keys) {
  std::vector<uint64_t> keys(ceil_div(std::ssize(row_keys), indexing.block_rows));
  for (int64_t block = 0; block + 1 < std::ssize(keys); ++block) {
    const auto first = row_keys.begin() + block * indexing.block_rows;
    const uint64_t best_score = *std::max_element(first, first + indexing.block_rows) >> 32;
    keys[block] = best_score << 32 | static_cast<uint32_t>(~block);
  }
  // The newest block is last in the list whatever its score.
  const auto newest = static_cast<int32_t>(keys.size() - 1);
  keys.pop_back();
  if (indexing.blocks.width > 1) write_best(keys, indexing.blocks.width - 1, indexing.blocks.at(token));
  indexing.blocks.at(token)[indexing.blocks.width - 1] = newest;
}

}  // namespace

bool needs_selection(const Indexing& indexing, IndexView selection, int64_t token) {
  return indexing.keys.count(token) > selection.width;
}

int64_t rows_ranked(const Indexing& indexing, int64_t token) {
  const bool limited = has_too_many_blocks(indexing, token, Indexing::Candidates::Obey);
  return limited ? indexing.blocks.width * indexing.block_rows : indexing.keys.count(token);
}

void select_rows(const Indexing& indexing, IndexView selection, int64_t token, const RowScorer& score) {
  if (!needs_selection(indexing, selection, token)) return;
  const std::vector<int32_t> rows = rows_to_rank(indexing, token);
  std::vector<float> scores(rows.size());
  score(rows, scores.data());
  std::vector<uint64_t> keys(rows.size());
  std::ranges::transform(scores, rows, keys.begin(), rank_key);
  write_best(keys, selection.width, selection.at(token));
  if (has_too_many_blocks(indexing, token, Indexing::Candidates::Pick)) pick_blocks(indexing, token, keys);
}

}  // namespace lockstep
