#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace lockstep {

// The file behind a MappedFile's bytes.
struct MappingOrigin {
  std::span<const std::byte> bytes;
  std::filesystem::path path;  // absolute
  uint64_t device;
  uint64_t inode;
  int64_t modified;  // in nanoseconds

  bool holds(const std::byte* address) const {
    return address >= bytes.data() && address < bytes.data() + bytes.size();
  }
};

// A whole regular file, mapped read-only. It holds no descriptor, so a split set may have any number of parts.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&&) = delete;

  std::span<const std::byte> bytes() const { return origin_.bytes; }
  // An Error if the file was cut or written in place, which a mapping shows as zeros or as the new bytes. Call it after
  // reading and before using the result. To delete the file, or rename another over it, does no harm.
  void require_unchanged() const;

 private:
  MappingOrigin origin_{};
};

MappingOrigin origin_of(const std::byte* mapped);
// Why an address cannot be read, with the name of its file if a MappedFile has it. For a handler of SIGBUS too, since
// neither the list of mappings nor the heap is locked while a thread reads a mapping.
std::string unreadable_text(const void* address);

// These take any range of a MappedFile's bytes.

// Maps the range's pages now, in one call. An Error, not a signal, if the file has become shorter or cannot be read.
void fetch_pages(std::span<const std::byte> range);
// Starts reading the range from disk and returns at once.
void prefetch_pages(std::span<const std::byte> range);
// Takes the range out of the process's resident memory. It stays readable.
void release_pages(std::span<const std::byte> range);
// Turns read-ahead off, for a table whose rows are read in no order.
void expect_random_reads(std::span<const std::byte> range);

}  // namespace lockstep
