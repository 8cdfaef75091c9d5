#include "format/npy.h"

#include <cassert>
#include <string>

#include "base/numbers.h"

namespace lockstep {

NpyWriter::NpyWriter(const std::filesystem::path& path, int64_t rows, int64_t columns)
    : file_(path), rows_left_(rows), columns_(columns) {
  // The magic, version 1.0, and the 16-bit length of the text that follows.
  std::string header("\x93NUMPY\1\0\0\0", 10);
  header += "{'descr': '<f4', 'fortran_order': False, 'shape': (" + std::to_string(rows) + ", " +
            std::to_string(columns) + "), }";
  header.resize(round_up(std::ssize(header) + 1, 64), ' ');
  header.back() = '\n';
  store_unaligned(&header[8], static_cast<uint16_t>(header.size() - 10));
  file_.write(std::as_bytes(std::span(header)));
}

void NpyWriter::write_row(std::span<const float> row) {
  assert(rows_left_ > 0 && std::ssize(row) == columns_);
  file_.write(std::as_bytes(row));
  --rows_left_;
}

void NpyWriter::commit() {
  assert(rows_left_ == 0);
  file_.commit();
}

}  // namespace lockstep
