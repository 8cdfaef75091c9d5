#include "state/stream.h"

namespace lockstep {
namespace {

// Calls copy(device address, offset among the rows, bytes) for each page of the rows [first, end).
template <class Copy>
void for_each_page(const StreamSpec& spec, const Stream& stream, int64_t first, int64_t end, const Copy& copy) {
  const int64_t size = spec.row_size();
  for (int64_t row = first, count = 0; row < end; row += count) {
    count = std::min(end - row, kPageRows - row % kPageRows);
    copy(stream.range(row, count).row(0, size), (row - first) * size, count * size);
  }
}

}  // namespace

void Stream::download(const StreamSpec& spec, int64_t first, int64_t end, std::byte* rows) const {
  for_each_page(spec, *this, first, end, [&](std::byte* page, int64_t offset, int64_t bytes) {
    spec.device->download(page, rows + offset, bytes);
  });
}

void Stream::upload(const StreamSpec& spec, int64_t end, const std::byte* rows) {
  const int64_t first = end_;
  extend(spec, end);
  for_each_page(spec, *this, first, end, [&](std::byte* page, int64_t offset, int64_t bytes) {
    spec.device->upload(rows + offset, page, bytes);
  });
}

void Stream::extend(const StreamSpec& spec, int64_t end) {
  if (end <= end_) return;
  const int64_t open_page = end_ / kPageRows - first_page();  // the one that takes the next row
  const bool has_open_page = open_page < page_count();
  const bool must_copy = has_open_page && pages_[open_page].use_count() > 1;
  const int64_t kept = must_copy ? open_page : page_count();
  const int64_t wanted = ceil_div(end, kPageRows) - first_page();

  std::vector<Buffer> added(wanted - kept);
  for (Buffer& page : added) {
    page = spec.device->allocate(spec.page_size());
    if (spec.on_new_page) spec.on_new_page(spec, page);
  }
  if (must_copy) {
    const int64_t start = (open_page == 0 ? first_ % kPageRows : 0) * spec.row_size();
    const int64_t stop = end_ % kPageRows * spec.row_size();
    spec.device->copy_bytes(addresses_[open_page] + start, added[0].get() + start, stop - start);
  }
  pages_.resize(kept);
  addresses_.resize(kept);
  for (Buffer& page : added) {
    addresses_.push_back(page.get());
    pages_.push_back(std::move(page));
  }
  end_ = end;
}

void Stream::cut(int64_t end) {
  if (end >= end_) return;
  if (end <= first_) return restart(end);
  end_ = end;
  pages_.resize(ceil_div(end, kPageRows) - first_page());
  addresses_.resize(pages_.size());
}

void Stream::drop_before(int64_t row) {
  const int64_t dropped = std::min(row, end_) / kPageRows - first_page();
  if (dropped <= 0) return;
  pages_.erase(pages_.begin(), pages_.begin() + dropped);
  addresses_.erase(addresses_.begin(), addresses_.begin() + dropped);
  first_ = (first_page() + dropped) * kPageRows;
}

void Stream::restart(int64_t row) {
  first_ = end_ = row;
  pages_.clear();
  addresses_.clear();
}

}  // namespace lockstep
