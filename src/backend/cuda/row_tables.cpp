#include "backend/cuda/row_tables.h"

#include <algorithm>

namespace lockstep::gpu {

std::array<RowTable, 3> upload_rows(Queue& queue, const std::array<CachedRows, 3>& all_rows) {
  // All page lists become one, in which a range's `first` counts from the start.
  std::vector<RowRange> ranges;
  std::vector<std::byte*> pages;
  for (const CachedRows& rows : all_rows) {
    std::byte* const* source = nullptr;  // of the list's last pages
    int64_t first_page = 0;              // of `source`, as is the next
    int64_t end_page = 0;
    for (const RowRange& range : rows.ranges) {
      if (range.count == 0) {
        ranges.emplace_back();
        continue;
      }
      const int64_t page = range.first / kPageRows;
      if (range.pages != source || page < first_page || page > end_page) {
        source = range.pages;
        first_page = end_page = page;
      }
      const int64_t needed = std::max(end_page, ceil_div(range.first + range.count, kPageRows));
      pages.insert(pages.end(), source + end_page, source + needed);
      end_page = needed;
      ranges.push_back({nullptr, range.first + (std::ssize(pages) - end_page) * kPageRows, range.count});
    }
  }

  auto [next, uploaded_pages] = queue.upload(ranges, pages);
  std::array<RowTable, 3> tables;
  for (size_t i = 0; i < tables.size(); ++i) {
    const CachedRows& rows = all_rows[i];
    if (!rows.empty()) tables[i] = {next, uploaded_pages, rows.type, cached_row_bytes(rows.type, rows.width)};
    next += rows.ranges.size();
  }
  return tables;
}

}  // namespace lockstep::gpu
