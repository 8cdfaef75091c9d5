#include "cli/commands.h"
#include "cli/loaded_engine.h"
#include "cli/overwriting.h"
#include "cli/state_files.h"
#include "cli/text_input.h"
#include "format/npy.h"

namespace lockstep {
namespace {

struct LogitsOptions {
  ModelOptions model;
  StateOptions state;
  std::string token_file;
  std::string output;
  bool last_only = false;

  void declare(Flags& flags) {
    model.declare(flags);
    flags.text("--token-file", "FILE", token_file, "Token ids separated by white space, fed as they are");
    flags.text("-o,--output", "FILE", output, "Where to write float32 [positions, vocabulary], as .npy");
    flags.toggle("--last", last_only, "Only the last position's row");
    state.declare(flags);
  }
};

int write_logits(const LogitsOptions& options) {
  if (options.token_file.empty() || options.output.empty()) throw UsageError("logits needs --token-file and -o");
  const std::vector<Token> tokens = read_token_file(options.token_file);
  refuse_to_overwrite(options.output, {options.model.choice.file, options.token_file, options.state.load});
  refuse_to_overwrite(options.state.save, {options.model.choice.file, options.token_file, options.output});
  const LoadedEngine loaded(options.model);
  StateFiles state(options.state, loaded.engine);
  Sequence sequence = state.start(tokens);

  const std::span<const Token> rest = std::span(tokens).subspan(sequence.size());
  const Request request{&sequence, rest, options.last_only ? 1 : std::ssize(rest)};
  NpyWriter writer(options.output, request.logit_rows, loaded.model.vocabulary_size());
  loaded.engine.evaluate({&request, 1}, [&](int, int64_t, std::span<const float> row) { writer.write_row(row); });
  writer.commit();
  state.finish(sequence);
  return 0;
}

}  // namespace

Command logits_command() { return make_command("logits", "Write the logits of a list of tokens", write_logits); }

}  // namespace lockstep
