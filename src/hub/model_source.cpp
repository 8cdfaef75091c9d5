#include "hub/model_source.h"

#include <fmt/ranges.h>

#include <optional>

#include "base/ascii.h"
#include "base/error.h"
#include "base/log.h"
#include "hub/checkpoint.h"
#include "hub/conversion_cache.h"
#include "hub/convert.h"
#include "hub/model_config.h"
#include "hub/quant_choice.h"
#include "hub/repo_cache.h"
#include "hub/settings.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

bool holds_all(const fs::path& folder, const Names& names) {
  return std::ranges::all_of(names, [&](const std::string& name) { return fs::exists(folder / name); });
}

// Those of a checkpoint's small files that a repository has.
Names listed_descriptions(const Names& names) {
  Names listed;
  for (const std::string_view name : hub::kDescriptionFiles) {
    if (std::ranges::contains(names, name)) listed.emplace_back(name);
  }
  return listed;
}

bool has_checkpoint(const Names& names) {
  return std::ranges::contains(names, hub::kConfigFile) &&
         (std::ranges::contains(names, hub::kWeightsFile) || std::ranges::contains(names, hub::kIndexFile));
}

// The request for one model of a repository.
class Pull {
 public:
  explicit Pull(std::string_view repo_and_quant)
      : repo_(repo_and_quant.substr(0, repo_and_quant.find(':'))),
        quant_(repo_and_quant.substr(std::min(repo_.size() + 1, repo_and_quant.size()))),
        cache_(repo_) {}

  fs::path cache_first() const {
    if (const auto path = cached(Match::Certain)) return *path;
    if (hub::is_offline()) return offline();
    std::optional<hub::Revision> revision;
    try {
      revision = hub::newest_revision(repo_);
    } catch (const Error& error) {
      const auto path = cached(Match::BestCached);
      if (!path) throw;
      log_line("Using the cached {}: {}", path->filename().string(), error.what());
      return *path;
    }
    return fetch(*revision);
  }

  fs::path hub_first() const { return hub::is_offline() ? offline() : fetch(hub::newest_revision(repo_)); }

 private:
  // With no quant named, the choice depends on what else the repository has, which the cache may not know.
  enum class Match { Certain, BestCached };

  bool accepts_conversion() const { return quant_.empty() || upper_case(quant_) == "Q8_0"; }

  std::optional<fs::path> cached(Match match) const {
    for (hub::Snapshot& snapshot : cache_.snapshots()) {
      const bool may_choose = snapshot.lists_whole_repo || match == Match::BestCached;
      if (match == Match::BestCached) {
        std::erase_if(snapshot.names, [&](const std::string& name) { return !fs::exists(snapshot.folder / name); });
      }
      const Names parts = hub::choose_gguf(snapshot.names, quant_.empty() && !may_choose ? hub::kDefaultQuant : quant_);
      if (!parts.empty()) {
        if (holds_all(snapshot.folder, parts)) return snapshot.folder / parts.front();
      } else if (may_choose && accepts_conversion() && has_checkpoint(snapshot.names) &&
                 holds_all(snapshot.folder, listed_descriptions(snapshot.names)) &&
                 holds_all(snapshot.folder, hub::weight_files(snapshot.folder))) {
        return convert(snapshot.folder);
      }
    }
    return std::nullopt;
  }

  fs::path offline() const {
    for (const Match match : {Match::Certain, Match::BestCached}) {
      if (const auto path = cached(match)) return *path;
    }
    fail("{}{}{} is not in the cache {}, and HF_HUB_OFFLINE forbids downloading it", repo_, quant_.empty() ? "" : ":",
         quant_, hub::hub_cache_folder().string());
  }

  fs::path fetch(const hub::Revision& revision) const {
    Names names;
    for (const hub::RemoteFile& file : revision.files) names.push_back(file.name);

    if (const Names parts = hub::choose_gguf(names, quant_); !parts.empty()) {
      const fs::path folder = cache_.fetch(revision, parts);
      cache_.record(revision);
      return folder / parts.front();
    }
    if (has_checkpoint(names) && accepts_conversion()) {
      hub::read_model_config(cache_.fetch(revision, Names{std::string(hub::kConfigFile)}));
      const fs::path folder = cache_.fetch(revision, listed_descriptions(names));
      hub::check_convertible(folder);
      cache_.fetch(revision, hub::weight_files(folder));
      cache_.record(revision);
      return convert(folder);
    }
    if (const Names quants = hub::available_quants(names); !quants.empty()) {
      fail("{} has no {}; it has {}", repo_, quant_, fmt::join(quants, ", "));
    }
    if (has_checkpoint(names)) fail("{} has no {}: it has only safetensors, which convert to Q8_0", repo_, quant_);
    fail("{} has neither a GGUF model nor config.json with model.safetensors", repo_);
  }

  fs::path convert(const fs::path& snapshot) const {
    return hub::converted_once(snapshot, repo_.substr(repo_.find('/') + 1));
  }

  std::string repo_;
  std::string quant_;
  hub::RepoCache cache_;
};

template <class Action>
fs::path reporting_file_errors(Action action) {
  try {
    return action();
  } catch (const fs::filesystem_error& error) {
    fail("cannot use {}: {}", error.path1().string(), error.code().message());
  }
}

}  // namespace

fs::path pull_model(std::string_view repo_and_quant) {
  return reporting_file_errors([&] { return Pull(repo_and_quant).cache_first(); });
}

fs::path update_model(std::string_view repo_and_quant) {
  return reporting_file_errors([&] { return Pull(repo_and_quant).hub_first(); });
}

fs::path local_model(const fs::path& path) {
  return reporting_file_errors([&] {
    const bool is_folder = fs::is_directory(path);
    if (!is_folder && path.extension() != ".safetensors") return path;
    const fs::path folder = fs::canonical(is_folder ? path : fs::absolute(path).parent_path());
    if (!fs::exists(folder / hub::kConfigFile)) {
      Names names;
      for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
      if (const Names parts = hub::choose_gguf(names, ""); is_folder && !parts.empty()) {
        fail("{} is a folder; name a model in it, such as {}", path.string(), (path / parts.front()).string());
      }
      fail("{} has no config.json; name a GGUF file, or a folder with a safetensors model", folder.string());
    }
    if (!is_folder && !std::ranges::contains(hub::weight_files(folder), path.filename().string())) {
      fail("{} is neither model.safetensors nor a shard that {} lists", path.string(), hub::kIndexFile);
    }
    return hub::converted_once(folder, folder.filename());
  });
}

}  // namespace lockstep
