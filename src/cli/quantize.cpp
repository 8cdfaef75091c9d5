#include <map>

#include "backend/cpu/cpu_device.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/thread_count.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/signals.h"
#include "planner/planned_engine.h"
#include "quality/quantised_files.h"

namespace lockstep {
namespace {

struct QuantizeOptions {
  std::string input;
  std::string output;
  bool has_mix = false;
  Recipe recipe;
  std::string importance_path;
  Splitting splitting;
  int64_t threads = 0;
  bool dry_run = false;

  void declare(Flags& flags) {
    using Text = const std::string&;
    flags.text("in", "FILE", input, "A GGUF file, or any part of a split set");
    flags.text("out", "FILE", output, "The file to write");
    flags.add({"type", "TYPE", mix_names(), [this](Text name) {
                 recipe.mix = find_mix(name);
                 has_mix = true;
               }});
    flags.integer("nthreads", threads, 0, kMostThreads, "The same as -t");
    flags.integer("-t,--threads", threads, -1, kMostThreads, "Threads; 0 for one on each core");
    flags.text("--imatrix", "FILE", importance_path, "An importance matrix, in GGUF or the older form");
    flags.add({"--tensor-type", "REGEX=TYPE", "Matrices whose names match get the type; the first rule counts",
               [this](Text rule) {
                 const size_t equals = rule.rfind('=');
                 if (equals == 0 || equals == std::string::npos) fail("{:?} is not of the form REGEX=TYPE", rule);
                 recipe.rules.push_back({rule.substr(0, equals), writable_type_named(rule.substr(equals + 1))});
               }});
    flags.add({"--output-tensor-type", "TYPE", "The output matrix's type",
               [this](Text name) { recipe.output_type = writable_type_named(name); }});
    flags.add({"--token-embedding-type", "TYPE", "The type of the embedding and Engram tables",
               [this](Text name) { recipe.embedding_type = writable_type_named(name); }});
    flags.toggle("--leave-output-tensor", recipe.leaves_output, "Copy the output matrix as it is");
    flags.toggle("--pure", recipe.pure, "Give every matrix the mix's main type");
    flags.toggle("--allow-requantize", recipe.may_requantise, "Quantise tensors that are quantised already");
    flags.add({"--split-max-size", "SIZE", "Write parts of at most this size, such as 45G",
               [this](Text size) { splitting.most_bytes = parse_size(size); }});
    flags.integer("--split-max-tensors", splitting.most_tensors, 0, INT32_MAX, "Write parts of at most N tensors");
    flags.toggle("--keep-split", splitting.as_the_input, "Begin a part where the input does");
    flags.toggle("--dry-run", dry_run, "List each tensor's type and size, and write nothing");
  }
};

std::string tensor_lines(const QuantisationPlan& plan) {
  std::string lines;
  for (const PlannedTensor& tensor : plan.tensors) {
    lines += fmt::format("{:<40} {:<20} {:>8} -> {:<8} {:>10}{}\n", printable(tensor.source.name),
                         Tensor{.shape = tensor.source.shape}.shape_text(), tensor.source.stored->type_name(),
                         type_info(tensor.type).name, size_text(static_cast<double>(tensor.bytes())),
                         tensor.remark.empty() ? "" : "  (" + tensor.remark + ")");
  }
  return lines;
}

void log_remarks(const QuantisationPlan& plan) {
  std::map<std::string, std::vector<std::string>> names;
  for (const PlannedTensor& tensor : plan.tensors) {
    if (tensor.remark.empty()) continue;
    names[fmt::format("{}, since {}", type_info(tensor.type).name, tensor.remark)].push_back(tensor.source.name);
  }
  for (const auto& [reason, list] : names) {
    log_line("{}{}: {}", printable(list[0]), list.size() > 1 ? fmt::format(" and {} more", list.size() - 1) : "",
             reason);
  }
}

std::string size_line(const QuantisationPlan& plan, const Gguf& file) {
  double before = 0;
  for (const Tensor& tensor : file.tensors()) before += static_cast<double>(tensor.bytes.size());
  double values = 0;
  for (const PlannedTensor& tensor : plan.tensors)
    values += static_cast<double>(tensor.source.rows() * tensor.source.columns());
  const auto after = static_cast<double>(plan.bytes());
  return fmt::format("{} -> {}, {:.2f} bits a value\n", size_text(before), size_text(after), 8 * after / values);
}

void refuse_to_replace_inputs(std::span<const OutputPart> parts, std::span<const std::filesystem::path> inputs) {
  for (const OutputPart& part : parts) {
    std::error_code absent;
    if (!exists(part.path, absent)) continue;
    if (std::ranges::any_of(inputs, [&](const auto& input) { return equivalent(part.path, input, absent); })) {
      throw UsageError("writing " + part.path.string() + " would replace an input; choose another name");
    }
  }
}

int quantize(const QuantizeOptions& options) {
  if (!options.has_mix || options.input.empty() || options.output.empty()) {
    throw UsageError("quantize needs IN OUT TYPE, as in: quantize model-f16.gguf model-q4.gguf Q4_K_M");
  }
  const Gguf file(options.input);
  Recipe recipe = options.recipe;
  Importance importance;
  if (!options.importance_path.empty()) {
    importance = read_importance(options.importance_path);
    recipe.importance = &importance;
    recipe.importance_name = std::filesystem::path(options.importance_path).filename();
  }
  const QuantisationPlan plan = plan_quantisation(file, recipe);
  const std::vector<OutputPart> parts = split_output(plan, options.output, options.splitting);
  if (options.dry_run) {
    write_output(tensor_lines(plan) + size_line(plan, file));
    return 0;
  }

  std::vector<std::filesystem::path> inputs(file.part_paths().begin(), file.part_paths().end());
  inputs.emplace_back(options.importance_path);
  refuse_to_replace_inputs(parts, inputs);
  log_remarks(plan);
  // Ctrl-C ends the job by an Error, which takes the unfinished files with it.
  defer_first_interrupt();
  {
    Progress progress("quantize", plan.bytes());
    const int threads = options.threads > 0 ? static_cast<int>(options.threads) : default_thread_count();
    write_quantised(plan, parts, threads, [&](int64_t bytes) {
      if (stop_requested()) fail("interrupted; {} was not written", options.output);
      file.require_unchanged();
      progress.advance(bytes);
    });
  }
  const std::string others = parts.size() > 1 ? fmt::format(" and {} more parts", parts.size() - 1) : "";
  write_output(fmt::format("{}{}: {}", printable(parts[0].path.string()), others, size_line(plan, file)));
  return 0;
}

}  // namespace

Command quantize_command() { return make_command("quantize", "Write a model in other weight types", quantize); }

}  // namespace lockstep
