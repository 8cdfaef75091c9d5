#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/model_choice.h"
#include "cli/output.h"
#include "cli/text_input.h"
#include "format/gguf.h"
#include "text/tokenizer.h"

namespace lockstep {
namespace {

struct TokenizeOptions {
  ModelChoice model;
  TextInput input;
  bool ids_only = false;
  bool no_bos = false;

  void declare(Flags& flags) {
    model.declare(flags);
    input.declare(flags);
    flags.toggle("--ids", ids_only, "Print only the ids, as a JSON array");
    flags.toggle("--no-bos", no_bos, "Do not add the token that begins a text");
  }
};

int tokenize(const TokenizeOptions& options) {
  const std::string text = options.input.exact_bytes();
  const Tokenizer tokenizer(Gguf(options.model.resolve()).metadata());
  const std::vector<Token> tokens = options.no_bos ? tokenizer.encode(text, true) : tokenizer.encode_prompt(text);
  if (options.ids_only) {
    write_output(fmt::format("[{}]\n", fmt::join(tokens, ", ")));
    return 0;
  }
  std::string lines;
  for (const Token token : tokens) lines += fmt::format("{:6} -> {:?}\n", token, tokenizer.piece(token));
  write_output(lines);
  return 0;
}

}  // namespace

Command tokenize_command() { return make_command("tokenize", "Print the tokens of a text's exact bytes", tokenize); }

}  // namespace lockstep
