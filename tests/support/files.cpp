#include "support/files.h"

#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace lockstep::test {

std::filesystem::path test_data(std::string_view relative) {
  return std::filesystem::path(LOCKSTEP_SOURCE_DIR) / "tests" / relative;
}

std::filesystem::path shared_data(std::string_view relative) {
  return std::filesystem::path(LOCKSTEP_SOURCE_DIR).parent_path() / "shared" / relative;
}

TempDir::TempDir() {
  std::string name = std::filesystem::temp_directory_path() / "lockstep-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_with_errno("cannot create {}", name);
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes).flush()) fail("cannot write {}", path.string());
}

}  // namespace lockstep::test
