#include "hub/disk.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/log.h"

namespace lockstep::hub {

FileLock::FileLock(const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  file_ = Descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
  if (!file_.is_open()) fail_with_errno("cannot open the lock {}", path.string());
  if (flock(file_.number(), LOCK_EX | LOCK_NB) == 0) return;
  if (errno == EWOULDBLOCK) log_line("Waiting for another program that holds {}", path.string());
  while (flock(file_.number(), LOCK_EX) != 0) {
    if (errno != EINTR) fail_with_errno("cannot lock {}", path.string());
  }
}

void require_free_space(const std::filesystem::path& folder, int64_t bytes) {
  std::filesystem::create_directories(folder);
  const uintmax_t available = std::filesystem::space(folder).available;
  if (static_cast<uintmax_t>(bytes) > available) {
    fail("{} needs {} of free space but has {}; make room, or move the cache with HF_HOME and LOCKSTEP_CACHE",
         folder.string(), size_text(bytes), size_text(available));
  }
}

void store_text(const std::filesystem::path& path, std::string_view text) {
  std::filesystem::create_directories(path.parent_path());
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

bool stays_in_folder(std::string_view name) {
  const std::filesystem::path path(name);
  const auto is_special = [](const auto& part) { return part.empty() || part == "." || part == ".."; };
  return !name.empty() && path.is_relative() && std::none_of(path.begin(), path.end(), is_special) &&
         !has_control_byte(name);
}

}  // namespace lockstep::hub
