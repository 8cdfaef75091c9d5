#include "hub/hub_client.h"

#include "base/error.h"

namespace lockstep::hub {
namespace {

[[noreturn]] void refuse_download(const std::string& repo) {
  fail(
      "{} is not in the cache, and this build cannot download; fetch it with `hf download`, or install libcurl and "
      "OpenSSL (libcurl4-openssl-dev and libssl-dev on Debian) and build again",
      repo);
}

}  // namespace

Revision newest_revision(const std::string& repo) { refuse_download(repo); }

void download(const Revision& revision, const RemoteFile&, const std::filesystem::path&) {
  refuse_download(revision.repo);
}

}  // namespace lockstep::hub
