#include "hub/checkpoint.h"

#include <set>

#include "base/file_io.h"
#include "format/json_text.h"
#include "hub/disk.h"

namespace lockstep::hub {

std::map<std::string, std::string> shard_index(const std::filesystem::path& folder) {
  const auto path = folder / kIndexFile;
  if (!std::filesystem::exists(path)) return {};
  return with_json(read_file(path), path.string(), [](const nlohmann::json& index) {
    return index.at("weight_map").get<std::map<std::string, std::string>>();
  });
}

std::vector<std::string> weight_files(const std::filesystem::path& folder) {
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : shard_index(folder)) {
    if (!stays_in_folder(shard)) fail("{} lists the unsafe file name {:?}", (folder / kIndexFile).string(), shard);
    shards.insert(shard);
  }
  if (shards.empty()) shards.emplace(kWeightsFile);
  return {shards.begin(), shards.end()};
}

}  // namespace lockstep::hub
