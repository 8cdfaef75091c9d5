#pragma once

#include <filesystem>
#include <string_view>

namespace lockstep::test {

// A path under tests/.
std::filesystem::path test_data(std::string_view relative);

// A path under ../shared, the folder of other people's files that may lie beside the checkout. It need not exist.
std::filesystem::path shared_data(std::string_view relative);

// A new empty folder, removed with all that is in it.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace lockstep::test
