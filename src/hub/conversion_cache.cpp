#include "hub/conversion_cache.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "base/error.h"
#include "hub/checkpoint.h"
#include "hub/convert.h"
#include "hub/disk.h"
#include "hub/settings.h"

namespace lockstep::hub {
namespace {

// Raise this when the same sources would convert to another file.
constexpr int kConverterVersion = 2;

std::string short_hash(const std::string& text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

std::string source_key(const std::filesystem::path& checkpoint) {
  std::vector<std::string> names = weight_files(checkpoint);
  names.insert(names.end(), kDescriptionFiles.begin(), kDescriptionFiles.end());
  std::string state = std::to_string(kConverterVersion);
  for (const std::string& name : names) {
    const auto path = checkpoint / name;
    if (!std::filesystem::exists(path)) continue;
    state += fmt::format("\n{} {} {}", name, std::filesystem::file_size(path),
                         std::filesystem::last_write_time(path).time_since_epoch().count());
  }
  return short_hash(state);
}

}  // namespace

std::filesystem::path converted_once(const std::filesystem::path& checkpoint, const std::string& name) {
  const auto folder = lockstep_cache_folder() / "converted" / short_hash(std::filesystem::canonical(checkpoint));
  const std::string key = source_key(checkpoint);
  auto gguf = folder / key / (name + "-Q8_0.gguf");
  if (std::filesystem::exists(gguf)) return gguf;

  const FileLock lock(folder / "lock");
  if (std::filesystem::exists(gguf)) return gguf;
  convert_checkpoint(checkpoint, name, gguf);
  if (source_key(checkpoint) != key) {
    std::filesystem::remove(gguf);
    fail("{} changed while it was being converted; run again", checkpoint.string());
  }
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.is_directory() && entry.path().filename() != key) std::filesystem::remove_all(entry.path());
  }
  return gguf;
}

}  // namespace lockstep::hub
