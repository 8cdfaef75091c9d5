#include "quality/quantisation_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "format/tensor_names.h"
#include "model/settings.h"
#include "planner/name_pattern.h"

namespace lockstep {
namespace {

bool has_blocks(TensorType type) { return type_info(type).block_values > 1; }

class TypeChooser {
 public:
  TypeChooser(const Gguf& file, const Recipe& recipe) : file_(file), recipe_(recipe) {
    for (const Recipe::Rule& rule : recipe.rules) {
      patterns_.emplace_back(rule.pattern, fmt::format("--tensor-type {:?}", rule.pattern));
    }
    const Settings settings(file.metadata());
    const int64_t heads = settings.count("attention.head_count", 1);
    common_ = {.layers = settings.count("block_count"),
               .queries_per_key = heads / settings.count("attention.head_count_kv", heads),
               .experts = settings.integer("expert_count", 0, Settings::kMostSize, 0),
               .has_importance = recipe.importance != nullptr};

    std::set<std::pair<int64_t, std::string>> in_order;
    for (const Tensor& tensor : file.tensors()) in_order.emplace(layer_of(tensor.name), tensor.name);
    std::map<TensorRole, int64_t> seen;
    for (const auto& [layer, name] : in_order) ordinals_[name] = seen[role_of(file.tensor(name), file)]++;
  }

  PlannedTensor plan(const SourceTensor& source) {
    // The engine holds transposed keys as F16 too, so a copy gives the old file's bits.
    PlannedTensor planned{source, source.transposed ? TensorType::F16 : source.stored->type};
    const TensorRole role = role_of(*source.stored, file_);
    if (role == TensorRole::Fixed || (role == TensorRole::Output && recipe_.leaves_output)) return planned;

    const std::optional<TensorType> demanded = demanded_type(source, role);
    if (!demanded && recipe_.mix == nullptr) return planned;
    const TensorType wanted = demanded ? *demanded : type_in_mix(source, role);
    planned.type = type_that_fits(wanted, source.columns());
    if (planned.type != wanted) planned.remark = fmt::format("the rows do not fit {}", type_info(wanted).name);
    if (planned.is_copied() || !has_blocks(planned.type)) return planned;

    if (has_blocks(source.stored->type) && !recipe_.may_requantise) {
      fail(
          "tensor {} is {} already, and quantising it again adds to its error; start from an F16 or BF16 file, or give "
          "--allow-requantize",
          source.stored->name, source.stored->type_name());
    }
    planned.importance = importance_of(source);
    if (planned.importance == nullptr) do_without_importance(planned, role, demanded.has_value());
    return planned;
  }

  void refuse_idle_rules() const {
    for (size_t i = 0; i < patterns_.size(); ++i) {
      if (matched_.contains(i)) continue;
      fail("--tensor-type {:?} matches no matrix that can be quantised; lockstep inspect lists the names",
           recipe_.rules[i].pattern);
    }
  }

 private:
  std::optional<TensorType> demanded_type(const SourceTensor& source, TensorRole role) {
    std::optional<TensorType> type;
    if (role == TensorRole::Output) type = recipe_.output_type;
    if (source.name.ends_with("token_embd.weight") && recipe_.embedding_type) type = recipe_.embedding_type;
    for (size_t i = 0; i < patterns_.size(); ++i) {
      if (!patterns_[i].matches(source.name) && !patterns_[i].matches(source.stored->name)) continue;
      matched_.insert(i);
      if (!type) type = recipe_.rules[i].type;
    }
    return type;
  }

  TensorType type_in_mix(const SourceTensor& source, TensorRole role) const {
    if (recipe_.pure) return recipe_.mix->base;
    TensorPlace place = common_;
    place.role = role;
    place.layer = layer_of(source.name);
    place.ordinal = ordinals_.at(source.stored->name);
    place.is_routed = is_routed_experts(source.name);
    return recipe_.mix->type_for(place, source.columns());
  }

  const TensorImportance* importance_of(const SourceTensor& source) const {
    if (recipe_.importance == nullptr) return nullptr;
    const auto& tensors = recipe_.importance->tensors;
    auto found = tensors.find(source.name);
    if (found == tensors.end() && !source.transposed) found = tensors.find(source.stored->name);
    if (found == tensors.end()) return nullptr;
    const int64_t values = std::ssize(found->second.sums);
    if (values % source.columns() != 0 || source.rows() % (values / source.columns()) != 0 ||
        (source.shape[2] > 1 && values != source.columns() && values != source.columns() * source.shape[2])) {
      fail("{} has {} values for tensor {} of the shape {}, so it was made for another model", recipe_.importance_name,
           values, source.name, source.stored->shape_text());
    }
    return &found->second;
  }

  void do_without_importance(PlannedTensor& planned, TensorRole role, bool is_demanded) const {
    const bool is_table = role == TensorRole::Embedding || role == TensorRole::Output;
    const bool mix_needs_it = !is_demanded && !is_table && recipe_.mix->needs_importance;
    if (!needs_importance(planned.type) && !(mix_needs_it && planned.type == recipe_.mix->base)) return;
    const std::string_view type = type_info(planned.type).name;
    if (recipe_.importance == nullptr) {
      fail(
          "{} would be {}, which is poor without an importance matrix; make one with lockstep imatrix and give it "
          "with --imatrix",
          planned.source.name, type);
    }
    if (is_demanded) {
      fail("{} lacks {}, which {} needs; choose another type for it", recipe_.importance_name, planned.source.name,
           type);
    }
    // No text reaches a model's draft layers or its tables.
    planned.remark = fmt::format("it has no importance, which {} needs", type);
    planned.type = TensorType::Q4_K;
  }

  const Gguf& file_;
  const Recipe& recipe_;
  std::vector<NamePattern> patterns_;
  std::set<size_t> matched_;
  TensorPlace common_;
  std::map<std::string, int64_t> ordinals_;
};

void describe_recipe(Metadata& metadata, const Recipe& recipe) {
  // ik_llama.cpp numbers a file of interleaved rows this much above the plain one.
  constexpr int64_t kInterleavedFileTypes = 200;
  const int64_t file_type = metadata.integer("general.file_type", 0);
  if (recipe.mix != nullptr) {
    metadata.set_integer("general.file_type", recipe.mix->file_type);
    metadata.set_integer("general.quantization_version", 2);
  } else if (file_type / 100 * 100 == kInterleavedFileTypes) {
    metadata.set_integer("general.file_type", file_type - kInterleavedFileTypes);
  }
  if (recipe.importance == nullptr) return;
  metadata.set_string("quantize.imatrix.file", recipe.importance_name);
  metadata.set_integer("quantize.imatrix.entries_count", std::ssize(recipe.importance->tensors));
  metadata.set_integer("quantize.imatrix.chunks_count", recipe.importance->chunks);
  metadata.erase("quantize.imatrix.dataset");
  if (!recipe.importance->datasets.empty())
    metadata.set_string("quantize.imatrix.dataset", recipe.importance->datasets[0]);
}

}  // namespace

int64_t QuantisationPlan::bytes() const {
  int64_t total = 0;
  for (const PlannedTensor& tensor : tensors) total += tensor.bytes();
  return total;
}

QuantisationPlan plan_quantisation(const Gguf& file, const Recipe& recipe) {
  if (is_importance_file(file)) fail("{} is an importance matrix; give it with --imatrix", file.path().string());
  if (file.tensors().empty()) fail("{} holds no tensors", file.path().string());
  if (recipe.importance != nullptr && std::ranges::none_of(file.tensors(), [&](const Tensor& tensor) {
        return recipe.importance->tensors.contains(tensor.name);
      })) {
    fail("{} names none of this model's tensors, so it was made for another", recipe.importance_name);
  }
  SourceModel source(file);
  TypeChooser chooser(file, recipe);
  QuantisationPlan plan{std::move(source.metadata)};
  for (const SourceTensor& tensor : source.tensors) plan.tensors.push_back(chooser.plan(tensor));
  chooser.refuse_idle_rules();
  describe_recipe(plan.metadata, recipe);
  return plan;
}

}  // namespace lockstep
