#include "hub/hub_client.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <optional>

#include "base/progress.h"
#include "format/json_text.h"
#include "hub/curl/checksum.h"
#include "hub/curl/http.h"

namespace lockstep::hub {
namespace {

constexpr size_t kMaxReplyBytes = 64 << 20;
constexpr int kMaxListingPages = 100;  // of 1,000 files each
constexpr int64_t kMaxFileBytes = int64_t{1} << 44;

struct Page {
  std::string text;
  std::string next_query;  // "?cursor=...", or empty on the last page
};

Page get_page(const std::string& target, const std::string& repo) {
  Page page;
  const auto append = [&](std::string_view bytes) {
    page.text += bytes;
    if (page.text.size() > kMaxReplyBytes) fail("the hub's description of {} is too long", repo);
  };
  const std::string link = http_get(
      target, repo,
      {.received = [&] { return std::ssize(page.text); }, .restart = [&] { page.text.clear(); }, .append = append});
  // Only the query of <URL>; rel="next" is used, so that a reply cannot send the token to another host.
  const size_t end = link.find(">; rel=\"next\"");
  const size_t query = link.rfind('?', end);
  if (end != std::string::npos && query != std::string::npos) page.next_query = link.substr(query, end - query);
  return page;
}

void add_listed_files(const nlohmann::json& entries, Revision& revision) {
  for (const nlohmann::json& entry : entries) {
    if (entry.at("type") != "file") continue;
    const nlohmann::json& stored = member(entry, "lfs").is_null() ? entry : entry.at("lfs");
    if (!is_integer_in(stored.at("size"), 0, kMaxFileBytes)) fail("{} lists a file of impossible size", revision.repo);
    revision.files.push_back({.name = entry.at("path"), .hash = stored.at("oid"), .size = stored.at("size")});
  }
}

// A file that grows towards a remote one, and the hash of what it holds.
class PartialFile {
 public:
  PartialFile(const RemoteFile& remote, const std::filesystem::path& path)
      : remote_(remote), path_(path), file_(std::fopen(path.c_str(), "a+be")), checksum_(remote) {
    if (!file_) fail_with_errno("cannot open {}", path_.string());
    Progress checking("Checking the start of " + remote.name, std::filesystem::file_size(path));
    std::string buffer(1 << 20, '\0');
    while (const size_t count = std::fread(buffer.data(), 1, buffer.size(), file_.get())) {
      checksum_.add({buffer.data(), count});
      size_ += count;
      checking.advance(count);
    }
    if (std::ferror(file_.get()) != 0) fail_with_errno("cannot read {}", path_.string());
  }

  int64_t size() const { return size_; }

  void restart() {
    if (std::fflush(file_.get()) != 0 || ftruncate(fileno(file_.get()), 0) != 0) fail_to_write();
    checksum_ = Checksum(remote_);
    size_ = 0;
    progress_.reset();
  }

  void append(std::string_view bytes) {
    if (size_ + std::ssize(bytes) > remote_.size) fail("{} is longer than the hub lists it", remote_.name);
    if (!progress_) progress_.emplace("Downloading " + remote_.name, remote_.size, size_);
    if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail_to_write();
    checksum_.add(bytes);
    size_ += std::ssize(bytes);
    progress_->advance(std::ssize(bytes));
  }

  // Syncs the file and returns its hash.
  std::string finish() {
    if (std::fflush(file_.get()) != 0 || fsync(fileno(file_.get())) != 0) fail_to_write();
    return checksum_.finish();
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  [[noreturn]] void fail_to_write() const { fail_with_errno("cannot write {}", path_.string()); }

  const RemoteFile& remote_;
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, Close> file_;
  Checksum checksum_;
  int64_t size_ = 0;
  std::optional<Progress> progress_;
};

}  // namespace

Revision newest_revision(const std::string& repo) {
  const std::string api = "/api/models/" + repo;
  const std::string source = "the hub's description of " + repo;
  Revision revision{.repo = repo};
  with_json(get_page(api + "/revision/main", repo).text, source,
            [&](const nlohmann::json& info) { revision.commit = info.at("sha"); });
  if (!is_hash(revision.commit, 40)) fail("{} has an invalid commit id", source);

  std::string query = "?recursive=true";
  for (int pages = 0; !query.empty(); ++pages) {
    if (pages == kMaxListingPages) fail("{} has too many files to list", repo);
    const Page page = get_page(fmt::format("{}/tree/{}{}", api, revision.commit, query), repo);
    with_json(page.text, source, [&](const nlohmann::json& entries) { add_listed_files(entries, revision); });
    query = page.next_query;
  }
  return revision;
}

void download(const Revision& revision, const RemoteFile& file, const std::filesystem::path& partial) {
  const std::string target = fmt::format("/{}/resolve/{}/{}", revision.repo, revision.commit, escape_path(file.name));
  const std::string subject = revision.repo + "/" + file.name;
  // Bytes left by an earlier run may be the ones at fault, so a resumed file gets a second chance from its start.
  for (bool resumed = true; resumed;) {
    PartialFile local(file, partial);
    resumed = local.size() > 0;
    if (local.size() < file.size) {
      http_get(target, subject,
               {.received = [&] { return local.size(); },
                .restart = [&] { local.restart(); },
                .append = [&](std::string_view bytes) { local.append(bytes); }});
    }
    if (local.size() < file.size) fail("the download of {} ended early; run again to resume it", subject);
    if (local.finish() == file.hash) return;
    std::filesystem::remove(partial);
  }
  fail("{} does not match its checksum and was discarded; run again to download it afresh", subject);
}

}  // namespace lockstep::hub
