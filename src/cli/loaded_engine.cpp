#include "cli/loaded_engine.h"

#include "base/log.h"
#include "cli/foreign_flags.h"
#include "cli/output.h"
#include "cli/placement_flags.h"

namespace lockstep {
namespace {

Flag cache_type_flag(std::string names, const std::string& what, TensorType& variable) {
  const auto set = [&variable](const std::string& name) { variable = cache_type_named(name); };
  return {std::move(names), "f16|f32|q8_0|q4_0", "How " + what + " are cached (default: f16)", set};
}

Flag chunk_flag(std::string names, std::string help, int64_t& variable) {
  return {std::move(names), "N", std::move(help),
          [&variable](const std::string& value) { variable = parse_integer(value, 1, INT32_MAX); }};
}

void log_note(const std::string& note) { log_line("{}", printable(note)); }

}  // namespace

void ModelOptions::declare(Flags& flags, std::string_view context_help) {
  flags.model = this;
  choice.declare(flags);
  flags.integer("-t,--threads", threads, -1, kMostThreads, "Threads; 0 for one on each core");
  flags.integer("-c,--ctx-size", context_tokens, 0, INT32_MAX, context_help);
  flags.add(chunk_flag("-b,--batch-size",
                       "The most tokens in one pass (default: 2048, or up to 16384 with experts on disk)",
                       batch_tokens));
  flags.add(chunk_flag("-ub,--ubatch-size", "The same; of the two, the smaller counts", micro_batch_tokens));
  flags.add(cache_type_flag("-ctk,--cache-type-k", "keys", cache_types.keys));
  flags.add(cache_type_flag("-ctv,--cache-type-v", "values", cache_types.values));
  declare_placement_flags(flags, machine, constraints);
  declare_foreign_flags(flags);
}

Plan ModelOptions::plan(const Gguf& file) const { return PlanOptions::plan(file, log_note); }

LoadedEngine::LoadedEngine(const ModelOptions& options) : PlannedEngine(options.choice.resolve(), options, log_note) {}

}  // namespace lockstep
