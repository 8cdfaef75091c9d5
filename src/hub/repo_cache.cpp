#include "hub/repo_cache.h"

#include <unistd.h>

#include <fstream>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file_io.h"
#include "hub/disk.h"
#include "hub/settings.h"

namespace lockstep::hub {
namespace {

namespace fs = std::filesystem;

// The hub's own rule, which also keeps the folder's name unambiguous.
bool is_repo_part(std::string_view part) {
  return part.size() <= 96 && consists_of(upper_case(part), "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.") &&
         !part.contains("--") && !part.contains("..") && part.front() != '.' && part.front() != '-' &&
         part.back() != '-';
}

// -1 if there is no such file.
int64_t size_on_disk(const fs::path& path) {
  return fs::is_regular_file(path) ? static_cast<int64_t>(fs::file_size(path)) : -1;
}

const RemoteFile& checked_file(const Revision& revision, const std::string& name) {
  const auto file = std::ranges::find(revision.files, name, &RemoteFile::name);
  if (file == revision.files.end()) fail("{} lacks the file {}", revision.repo, name);
  if (!stays_in_folder(name)) fail("{} lists the unsafe file name {:?}", revision.repo, name);
  if (!is_hash(file->hash, 40) && !is_hash(file->hash, 64)) {
    fail("the hub gives no valid checksum for {}/{}; if the repository is gated, accept its terms and set HF_TOKEN",
         revision.repo, name);
  }
  return *file;
}

Snapshot read_snapshot(const fs::path& folder, const fs::path& listing) {
  std::ifstream lines(listing);
  Snapshot snapshot{.folder = folder, .lists_whole_repo = lines.is_open()};
  for (std::string name; std::getline(lines, name);) snapshot.names.push_back(name);
  if (snapshot.lists_whole_repo) return snapshot;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) snapshot.names.push_back(entry.path().lexically_relative(folder));
  }
  return snapshot;
}

}  // namespace

RepoCache::RepoCache(const std::string& repo) {
  const size_t slash = repo.find('/');
  if (slash == repo.npos || !is_repo_part(repo.substr(0, slash)) || !is_repo_part(repo.substr(slash + 1))) {
    fail("{:?} is not a Hugging Face repository; write OWNER/NAME or OWNER/NAME:QUANT", repo);
  }
  const std::string name = "models--" + std::string(repo).replace(slash, 1, "--");
  folder_ = hub_cache_folder() / name;
  locks_ = hub_cache_folder() / ".locks" / name;
  listings_ = lockstep_cache_folder() / "listings" / name;
}

std::vector<Snapshot> RepoCache::snapshots() const {
  std::vector<Snapshot> found;
  if (!fs::is_directory(folder_ / "snapshots")) return found;
  for (const auto& entry : fs::directory_iterator(folder_ / "snapshots")) {
    if (entry.is_directory()) found.push_back(read_snapshot(entry.path(), listings_ / entry.path().filename()));
  }
  const std::string main = fs::exists(folder_ / "refs/main") ? read_file(folder_ / "refs/main") : "";
  std::ranges::sort(found, std::greater{}, [&](const Snapshot& snapshot) {
    return std::pair(snapshot.folder.filename() == stripped(main), fs::last_write_time(snapshot.folder));
  });
  return found;
}

fs::path RepoCache::fetch(const Revision& revision, std::span<const std::string> names) const {
  fs::path snapshot = folder_ / "snapshots" / revision.commit;
  std::vector<const RemoteFile*> missing;
  int64_t bytes = 0;
  for (const std::string& name : names) {
    const RemoteFile& file = checked_file(revision, name);
    if (size_on_disk(snapshot / name) == file.size) continue;
    missing.push_back(&file);
    if (size_on_disk(blob(file)) == file.size) continue;
    bytes += file.size - std::clamp<int64_t>(size_on_disk(partial_blob(file)), 0, file.size);
  }
  require_free_space(folder_ / "blobs", bytes);
  for (const RemoteFile* file : missing) fetch_file(revision, *file, snapshot / file->name);
  return snapshot;
}

void RepoCache::fetch_file(const Revision& revision, const RemoteFile& file, const fs::path& link) const {
  const FileLock lock(locks_ / (file.hash + ".lock"));
  if (size_on_disk(link) == file.size) return;
  const bool is_new = size_on_disk(blob(file)) != file.size;
  if (is_new) {
    download(revision, file, partial_blob(file));
    fs::rename(partial_blob(file), blob(file));
  }
  fs::create_directories(link.parent_path());
  if (size_on_disk(link) == file.size) return;
  fs::remove(link);
  if (!avoids_links() && symlink(blob(file).lexically_relative(link.parent_path()).c_str(), link.c_str()) == 0) return;
  // Without links, as on exFAT, the snapshot holds the file itself. An older blob stays for those that refer to it.
  if (!is_new) fs::copy_file(blob(file), partial_blob(file), fs::copy_options::overwrite_existing);
  fs::rename(is_new ? blob(file) : partial_blob(file), link);
}

void RepoCache::record(const Revision& revision) const {
  std::string listing;
  for (const RemoteFile& file : revision.files) {
    if (stays_in_folder(file.name)) listing += file.name + '\n';
  }
  store_text(listings_ / revision.commit, listing);
  store_text(folder_ / "refs/main", revision.commit);
}

}  // namespace lockstep::hub
