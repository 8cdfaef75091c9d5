#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"

namespace lockstep {
namespace {

// Applies to every page that the range touches. Returns errno, or 0.
int advise(std::span<const std::byte> range, int advice) {
  if (range.empty()) return 0;
  static const uintptr_t page_bytes = sysconf(_SC_PAGESIZE);
  const uintptr_t lead = reinterpret_cast<uintptr_t>(range.data()) % page_bytes;
  return madvise(const_cast<std::byte*>(range.data() - lead), range.size() + lead, advice) == 0 ? 0 : errno;
}

// Like the addresses themselves, this belongs to the process.
struct Mappings {
  std::mutex mutex;
  std::vector<MappingOrigin> origins;
};

Mappings& mappings() {
  static auto* const all = new Mappings;  // never destroyed, since a file may be closed while the process exits
  return *all;
}

std::optional<MappingOrigin> find_origin(const std::byte* address) {
  const std::lock_guard lock(mappings().mutex);
  for (const MappingOrigin& origin : mappings().origins) {
    if (origin.holds(address)) return origin;
  }
  return std::nullopt;
}

int64_t modification_time(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file.is_open() || fstat(file.number(), &status) != 0) fail_with_errno("cannot open {}", path.string());
  if (S_ISDIR(status.st_mode)) fail("{} is a directory; name a file in it", path.string());
  if (!S_ISREG(status.st_mode)) fail("{} is not a regular file, so it cannot be mapped", path.string());
  if (status.st_size == 0) return;

  void* address = mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file.number(), 0);
  if (address == MAP_FAILED) fail_with_errno("cannot map {}", path.string());
  const std::span bytes(static_cast<const std::byte*>(address), status.st_size);
  origin_ = {bytes, std::filesystem::absolute(path), status.st_dev, status.st_ino, modification_time(status)};
  const std::lock_guard lock(mappings().mutex);
  mappings().origins.push_back(origin_);
}

MappedFile::~MappedFile() {
  if (bytes().empty()) return;
  const std::lock_guard lock(mappings().mutex);
  std::erase_if(mappings().origins, [&](const MappingOrigin& origin) { return origin.holds(bytes().data()); });
  munmap(const_cast<std::byte*>(bytes().data()), bytes().size());
}

MappedFile::MappedFile(MappedFile&& other) noexcept : origin_(std::exchange(other.origin_, {})) {}

void MappedFile::require_unchanged() const {
  struct stat status{};
  if (stat(origin_.path.c_str(), &status) != 0) return;
  if (status.st_dev != origin_.device || status.st_ino != origin_.inode) return;
  if (status.st_size == std::ssize(bytes()) && modification_time(status) == origin_.modified) return;
  fail("{} {} while in use; start again once the file is whole", origin_.path.string(),
       status.st_size < std::ssize(bytes()) ? "has become shorter" : "was written to");
}

MappingOrigin origin_of(const std::byte* mapped) {
  const std::optional<MappingOrigin> origin = find_origin(mapped);
  assert(origin);
  return *origin;
}

std::string unreadable_text(const void* address) {
  const std::optional<MappingOrigin> origin = find_origin(static_cast<const std::byte*>(address));
  return (origin ? origin->path.string() : "a file in use") +
         " has become shorter or cannot be read; check the file and its disk";
}

void fetch_pages(std::span<const std::byte> range) {
  const int cause = advise(range, MADV_POPULATE_READ);
  // Kernels before 5.14 do not know the advice. There the pages arrive when they are touched.
  if (cause == 0 || cause == EINVAL) return;
  if (cause == EFAULT) throw Error(unreadable_text(range.data()));
  fail_with_errno("cannot read {} bytes of a mapped file", range.size());
}

void prefetch_pages(std::span<const std::byte> range) { advise(range, MADV_WILLNEED); }

void release_pages(std::span<const std::byte> range) { advise(range, MADV_DONTNEED); }

void expect_random_reads(std::span<const std::byte> range) { advise(range, MADV_RANDOM); }

}  // namespace lockstep
