#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

namespace lockstep {

// A file's exact bytes. Pipes work too.
std::string read_file(const std::filesystem::path& path);

// Writes to a temporary file beside `path`. Until commit() has synced and renamed it, what was at `path` stays whole,
// and a failure or a kill leaves nothing behind that could be taken for it.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

}  // namespace lockstep
