#include "cli/state_files.h"

#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"

namespace lockstep {

void StateOptions::declare(Flags& flags) {
  const auto file_flag = [&](const char* name, std::string& variable, const char* help) {
    flags.add({name, "FILE", help, [&variable](const std::string& path) {
                 if (path.empty()) fail("the file's name is empty");
                 variable = path;
               }});
  };
  file_flag("--load-state", load, "Reuse the longest prefix that this saved state can supply");
  file_flag("--save-state", save, "Save the state after the last token");
}

StateFiles::StateFiles(const StateOptions& options, const Engine& engine) : options_(options), engine_(engine) {
  if (!options.save.empty()) output_.emplace(options.save);
  if (!options.save.empty() || !options.load.empty()) store_.emplace(engine);
}

Sequence StateFiles::start(std::span<const Token> tokens) const {
  if (options_.load.empty()) return engine_.new_sequence();
  const Stopwatch restoring;
  Sequence sequence = store_->restore(options_.load);
  const int64_t held = sequence.size();
  sequence.cut_to_prefix_of(tokens);
  log_line("{:<12}{} tokens in {:.2f} s, of which {} are reused", "restored:", held, restoring.seconds(),
           sequence.size());
  if (sequence.foreign_tokens() > 0) {
    log_line("note: {} was computed in another arithmetic, so the results will be close to a fresh run's but not equal",
             options_.load);
  }
  return sequence;
}

void StateFiles::finish(Sequence& sequence) {
  if (!output_) return;
  const Stopwatch saving;
  store_->save(sequence, *output_);
  log_line("{:<12}{} tokens in {:.2f} s, {}", "saved:", sequence.size(), saving.seconds(),
           size_text(static_cast<double>(StateLayout(sequence.specs(), sequence.size()).bytes)));
}

}  // namespace lockstep
