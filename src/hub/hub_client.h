#pragma once

// The hub's web interface. The build takes it from curl/, or from no_curl/, where every call is refused.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/ascii.h"

namespace lockstep::hub {

struct RemoteFile {
  std::string name;  // with its folders
  std::string hash;  // in hexadecimal: SHA-256 for a large file, or else git's SHA-1 of the blob
  int64_t size;
};

// A repository's main branch. Names and hashes are as the server gave them; the commit is checked.
struct Revision {
  std::string repo;
  std::string commit;
  std::vector<RemoteFile> files;
};

inline bool is_hash(std::string_view text, size_t digits) {
  return text.size() == digits && consists_of(text, "0123456789abcdef");
}

Revision newest_revision(const std::string& repo);

// Completes `partial`, which may hold the start of the file, and checks its hash. A wrong file is removed.
void download(const Revision& revision, const RemoteFile& file, const std::filesystem::path& partial);

}  // namespace lockstep::hub
