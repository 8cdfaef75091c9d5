#include "model/deepseek41_layout.h"

#include "base/error.h"
#include "model/deepseek4_settings.h"

namespace lockstep {
namespace {

constexpr std::string_view kRowSources = "attention.kv_source_layers";
constexpr std::string_view kIndexSources = "attention.indexer.source_layers";
constexpr std::string_view kCandidateSource = "attention.indexer.candidate_source_layer";
constexpr std::string_view kCandidateBlocks = "attention.indexer.candidate_top_k_blocks";

void read_sources(const Settings& settings, std::string_view name, bool LayerRole::* is_source,
                  std::vector<LayerRole>& roles) {
  for (const int layer : settings.layer_list(name, static_cast<int>(roles.size()))) {
    if (roles[layer].ratio == 0) fail("{} names layer {}, which has no compression ratio", settings.key(name), layer);
    roles[layer].*is_source = true;
  }
  int64_t source_ratio = 0;
  for (size_t layer = 0; layer < roles.size(); ++layer) {
    const LayerRole& role = roles[layer];
    if (role.*is_source) source_ratio = role.ratio;
    if (role.ratio == 0 || role.ratio == source_ratio) continue;
    fail("{} gives layer {} no source with its compression ratio of {}", settings.key(name), layer, role.ratio);
  }
}

void read_candidate_step(const Settings& settings, SharingPlan& plan) {
  const int64_t layers = std::ssize(plan.roles);
  const int64_t source = settings.integer(kCandidateSource, INT32_MIN, layers - 1, -1);
  if (source < 0) return;
  settings.require(plan.roles[source].selects, kCandidateSource, "must be one of the indexer's source layers");
  plan.roles[source].candidates = Indexing::Candidates::Pick;
  for (int64_t layer = source + 1; layer < layers; ++layer) {
    LayerRole& role = plan.roles[layer];
    if (!role.selects) continue;
    if (role.ratio != plan.roles[source].ratio) {
      fail("{} picks candidates for layer {}, which has another compression ratio", settings.key(kCandidateSource),
           layer);
    }
    role.candidates = Indexing::Candidates::Obey;
  }

  plan.candidate_blocks = settings.count(kCandidateBlocks);
  plan.block_rows = settings.count("attention.indexer.candidate_block_size");
  const int64_t fewest_rows = (plan.candidate_blocks - 1) * plan.block_rows + 1;  // the newest block may hold one
  const int64_t top_k = settings.count("attention.indexer.top_k");
  if (fewest_rows < top_k) {
    fail("{} keeps blocks that may hold only {} rows, fewer than the {} to select", settings.key(kCandidateBlocks),
         fewest_rows, top_k);
  }
}

}  // namespace

void refuse_other_dialects(const Loader& loader) {
  const Settings& settings = loader.settings;
  if (settings.has("ple.layers")) return;
  const auto refuse = [](std::string_view dialect, std::string_view marker) {
    fail(
        "this V4.1 file has the layout of {} (it has {}), which is not supported; use a file from mainline "
        "llama.cpp's converter or from Unsloth",
        dialect, marker);
  };
  constexpr std::string_view kEarlyForks = "llama.cpp's early forks and ik_llama.cpp";
  constexpr std::pair<std::string_view, std::string_view> kMarkers[] = {{"engram.encoding", "ds4"},
                                                                        {"config", "ds4"},
                                                                        {"engram.file", "Strata"},
                                                                        {"engram.layers", "Maya"},
                                                                        {"engram.layer_ids", kEarlyForks}};
  for (const auto& [name, dialect] : kMarkers) {
    if (settings.has(name)) refuse(dialect, settings.key(name));
  }
  // Their keys' spellings vary, and such a file must not run as if it had no Engram.
  bool has_engram = false;
  for (const Tensor& tensor : loader.file.tensors()) {
    if (tensor.name.ends_with(".engram_wkv.weight")) refuse(kEarlyForks, tensor.name);
    has_engram = has_engram || tensor.name.contains("engram");
  }
  settings.require(!has_engram, "ple.layers", "is missing, though the file has Engram tensors");
}

SharingPlan read_sharing_plan(const Loader& loader) {
  const Settings& settings = loader.settings;
  SharingPlan plan;
  for (const int64_t ratio : read_compress_ratios(loader, {1, 2})) plan.roles.push_back({ratio});
  read_sources(settings, kRowSources, &LayerRole::writes_rows, plan.roles);
  read_sources(settings, kIndexSources, &LayerRole::selects, plan.roles);
  for (size_t layer = 0; layer < plan.roles.size(); ++layer) {
    if (!plan.roles[layer].writes_rows || plan.roles[layer].selects) continue;
    fail("{} lacks layer {}, which writes compressed rows and must select among them", settings.key(kIndexSources),
         layer);
  }
  read_candidate_step(settings, plan);
  return plan;
}

}  // namespace lockstep
