#include "hub/quant_choice.h"

#include <array>
#include <set>

#include "base/ascii.h"
#include "format/gguf.h"

namespace lockstep::hub {
namespace {

// Without the default, the nearest in size and quality, among types that have fast kernels.
constexpr std::array<std::string_view, 15> kPreferredQuants = {kDefaultQuant, "Q4_K_XL",   "Q4_K_S", "Q4_K", "Q4_0",
                                                               "IQ4_NL",      "Q5_K_M",    "Q5_K_S", "Q6_K", "Q8_0",
                                                               "MXFP4",       "MXFP4_MOE", "Q3_K_M", "BF16", "F16"};
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kTagEnds = "-./";  // not '_', or Q4_K would match Q4_K_M

struct GgufModel {
  std::string stem;   // the name without "-00001-of-00003" and ".gguf"
  std::string first;  // the name of one of its files
  int parts = 0;      // 0 if it is not split

  std::vector<std::string> files() const {
    if (parts == 0) return {first};
    std::vector<std::string> names;
    names.reserve(parts);
    for (int part = 0; part < parts; ++part) names.push_back(split_part_name(stem, part, parts));
    return names;
  }
};

GgufModel model_of(const std::string& name) {
  const std::string stem = name.substr(0, name.rfind('.'));
  constexpr size_t kSuffix = std::string_view("-00001-of-00003").size();
  if (stem.size() > kSuffix) {
    const std::string suffix = stem.substr(stem.size() - kSuffix);
    if (suffix[0] == '-' && suffix.substr(6, 4) == "-of-" &&
        consists_of(suffix.substr(1, 5) + suffix.substr(10), kDigits)) {
      return {.stem = stem.substr(0, stem.size() - kSuffix), .first = name, .parts = std::stoi(suffix.substr(10))};
    }
  }
  return {.stem = stem, .first = name};
}

// Shortest name first, so that a plain model wins over its variants.
std::vector<GgufModel> gguf_models(std::span<const std::string> names) {
  std::vector<GgufModel> models;
  for (const std::string& name : names) {
    const std::string file = upper_case(name.substr(name.rfind('/') + 1));
    const bool is_accessory = file.contains("MMPROJ") || file.contains("IMATRIX") || file.starts_with("MTP-");
    if (name.ends_with(".gguf") && !is_accessory) models.push_back(model_of(name));
  }
  std::ranges::sort(models, {}, [](const GgufModel& model) { return std::pair(model.stem.size(), model.first); });
  return models;
}

bool starts_word(std::string_view text, size_t at) {
  return at == 0 || text[at - 1] == '_' || kTagEnds.find(text[at - 1]) != text.npos;
}

bool has_tag(std::string_view text, std::string_view tag) {
  for (size_t at = text.find(tag); at != text.npos; at = text.find(tag, at + 1)) {
    const size_t end = at + tag.size();
    if (starts_word(text, at) && (end == text.size() || kTagEnds.find(text[end]) != text.npos)) return true;
  }
  return false;
}

// The last word that looks like a weight type, or else the whole stem.
std::string tag_of(const GgufModel& model) {
  const std::string stem = upper_case(model.stem);
  for (size_t at = stem.size(); at-- > 0;) {
    if (!starts_word(stem, at)) continue;
    std::string word = stem.substr(at, stem.find_first_of(kTagEnds, at) - at);
    const std::string letters = word.substr(0, word.find_first_of(kDigits));
    for (const std::string_view kind : {"Q", "IQ", "TQ", "F", "FP", "BF", "MXFP", "NVFP"}) {
      if (letters == kind && letters != word) return word;
    }
  }
  return model.stem;
}

}  // namespace

std::vector<std::string> choose_gguf(std::span<const std::string> names, std::string_view quant) {
  if (quant.empty()) {
    for (const std::string_view preferred : kPreferredQuants) {
      if (auto files = choose_gguf(names, preferred); !files.empty()) return files;
    }
  }
  const std::string tag = upper_case(quant);
  for (const GgufModel& model : gguf_models(names)) {
    if (tag.empty() || has_tag(upper_case(model.first), tag)) return model.files();
  }
  return {};
}

std::vector<std::string> available_quants(std::span<const std::string> names) {
  std::set<std::string> tags;
  for (const GgufModel& model : gguf_models(names)) tags.insert(tag_of(model));
  return {tags.begin(), tags.end()};
}

}  // namespace lockstep::hub
