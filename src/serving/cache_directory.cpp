#include "serving/cache_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

#include "base/error.h"
#include "base/file_io.h"
#include "base/log.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr auto kPauseAfterFailure = std::chrono::minutes(1);
// Holds the bytes of all other files, or more. Whoever changes the folder has locked it.
constexpr const char* kLedgerName = "ledger";
constexpr const char* kUnfinishedName = "unfinished";

// Returns why it cannot be made, which is for the first write to report.
std::error_code make_private_folder(const fs::path& path) {
  std::error_code cause;
  if (const fs::path above = (path / "").parent_path().parent_path(); !above.empty())
    fs::create_directories(above, cause);
  if (mkdir(path.c_str(), 0700) != 0 && !cause) cause.assign(errno, std::generic_category());
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return cause;
  if (!S_ISDIR(status.st_mode)) fail("the cache directory {} is not a directory", path.string());
  if (status.st_uid != geteuid()) {
    fail("the cache directory {} belongs to another user; choose one of your own", path.string());
  }
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail("other users can write to the cache directory {}; choose a private one, such as a new folder in it",
         path.string());
  }
  return {};
}

std::error_code make_private_folders(const fs::path& root, const fs::path& path) {
  const std::error_code cause = make_private_folder(root);
  return cause ? cause : make_private_folder(path);
}

}  // namespace

// The files get a folder of their own, so that nothing else in `path` is ever deleted.
CacheDirectory::CacheDirectory(const fs::path& path, int64_t most_bytes, int64_t queue_bytes)
    : root_(path), path_(path / "lockstep-rows"), most_bytes_(most_bytes), queue_bytes_(queue_bytes) {
  std::ignore = make_private_folders(root_, path_);
  writer_ = std::thread([this] { work(); });
}

CacheDirectory::~CacheDirectory() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  writer_.join();
}

bool CacheDirectory::contains(const std::string& name) const {
  if (const std::lock_guard lock(mutex_); unwritten_.contains(name)) return true;
  return access((path_ / name).c_str(), F_OK) == 0;
}

CacheDirectory::Bytes CacheDirectory::read(const std::string& name, int64_t most_bytes) const {
  if (const std::lock_guard lock(mutex_); unwritten_.contains(name)) {
    const auto holds_it = [&](const Order& order) { return order.name == name && !order.bytes.empty(); };
    const Bytes& bytes = std::find_if(queue_.rbegin(), queue_.rend(), holds_it)->bytes;
    return {bytes.begin(), bytes.begin() + std::min(most_bytes, std::ssize(bytes))};
  }
  const Descriptor file(open((path_ / name).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!file.is_open() || fstat(file.number(), &status) != 0) return {};
  Bytes bytes(std::min<int64_t>(most_bytes, status.st_size));
  bytes.resize(std::max<ssize_t>(0, TEMP_FAILURE_RETRY(::read(file.number(), bytes.data(), bytes.size()))));
  return bytes;
}

void CacheDirectory::remove(const std::string& name) const { unlink((path_ / name).c_str()); }

void CacheDirectory::write(std::string name, Bytes bytes, Time used) {
  const std::lock_guard lock(mutex_);
  const Order& order = queue_.emplace_back(Order{std::move(name), std::move(bytes), used});
  if (!order.bytes.empty()) unwritten_.insert(order.name);
  queued_bytes_ += order.memory();
  changed_.notify_all();
}

bool CacheDirectory::has_room() const {
  const std::lock_guard lock(mutex_);
  // Touches are small, and come by the hundred before a conversation's first new page.
  return queued_bytes_ < queue_bytes_ || unwritten_.empty();
}

bool CacheDirectory::is_writable() const { return std::chrono::steady_clock::now() >= paused_until_.load(); }

void CacheDirectory::wait_until_written() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return queue_.empty(); });
}

void CacheDirectory::work() {
  attempt([&] {
    const Descriptor ledger = lock_ledger();
    record(ledger, shrink_to(most_bytes_));
  });
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (queue_.empty()) return;
    const Order& order = queue_.front();
    lock.unlock();
    if (!order.bytes.empty()) attempt([&] { store(order); });
    if (std::error_code ignored; order.bytes.empty()) fs::last_write_time(path_ / order.name, order.used, ignored);
    lock.lock();
    if (!order.bytes.empty()) unwritten_.erase(unwritten_.find(order.name));
    queued_bytes_ -= order.memory();
    queue_.pop_front();
    changed_.notify_all();
  }
}

void CacheDirectory::attempt(const std::function<void()>& change) {
  if (!is_writable()) return;
  try {
    change();
  } catch (const std::exception& error) {
    paused_until_ = std::chrono::steady_clock::now() + kPauseAfterFailure;
    if (!std::exchange(warned_, true)) log_line("warning: new prompts are cached in memory only: {}", error.what());
  }
}

Descriptor CacheDirectory::lock_ledger() const {
  // Deleting the folders is how a user empties the cache.
  if (const std::error_code cause = make_private_folders(root_, path_))
    fail("cannot create {}: {}", path_.string(), cause.message());
  const fs::path path = path_ / kLedgerName;
  Descriptor ledger(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!ledger.is_open() || TEMP_FAILURE_RETRY(flock(ledger.number(), LOCK_EX)) != 0) {
    fail_with_errno("cannot write to {}", path_.string());
  }
  return ledger;
}

void CacheDirectory::record(const Descriptor& ledger, int64_t bytes) {
  if (pwrite(ledger.number(), &bytes, sizeof(bytes), 0) < 0) fail_with_errno("cannot write to {}", path_.string());
  bytes_ = bytes;
}

// Returns the bytes that are left.
int64_t CacheDirectory::shrink_to(int64_t most_bytes) const {
  remove(kUnfinishedName);
  std::vector<std::tuple<int64_t, int64_t, std::string, int64_t>> files;  // seconds, nanoseconds, name, bytes
  int64_t total = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    struct stat status{};
    if (entry.path().filename() == kLedgerName || lstat(entry.path().c_str(), &status) != 0) continue;
    const int64_t bytes = disk_bytes(status.st_size);
    files.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, entry.path().filename(), bytes);
    total += bytes;
  }
  std::ranges::sort(files);
  for (const auto& [seconds, nanoseconds, name, bytes] : files) {
    if (total <= most_bytes) break;
    remove(name);
    total -= bytes;
  }
  return total;
}

// Nothing is synced: what a power cut damages fails its checksum, and is read from the prompt again.
void CacheDirectory::store(const Order& order) {
  const int64_t size = disk_bytes(std::ssize(order.bytes));
  if (size > lasting_bytes()) return;
  const Descriptor ledger = lock_ledger();
  int64_t total = 0;
  const bool is_known = pread(ledger.number(), &total, sizeof(total), 0) == sizeof(total) && total >= 0;
  if (!is_known || total > most_bytes_ - size) total = shrink_to(lasting_bytes() - size);
  record(ledger, total + size);

  const fs::path unfinished = path_ / kUnfinishedName;
  const Descriptor file(open(unfinished.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  try {
    if (!file.is_open()) fail_with_errno("cannot write to {}", path_.string());
    write_all(file, order.bytes, unfinished);
    fs::last_write_time(unfinished, order.used);
    fs::rename(unfinished, path_ / order.name);
  } catch (...) {
    remove(kUnfinishedName);
    throw;
  }
}

}  // namespace lockstep
