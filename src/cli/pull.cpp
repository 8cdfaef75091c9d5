#include "cli/commands.h"
#include "cli/output.h"
#include "hub/model_source.h"

namespace lockstep {
namespace {

struct PullOptions {
  std::string repository;

  void declare(Flags& flags) {
    flags.text("repository", "REPO[:QUANT]", repository, "A Hugging Face repository");
    flags.text("-hf,-hfr,--hf-repo", "REPO[:QUANT]", repository, "The same");
  }
};

int pull(const PullOptions& options) {
  if (options.repository.empty()) throw UsageError("name a repository, as in: lockstep pull OWNER/NAME[:QUANT]");
  write_output(update_model(options.repository).string() + "\n");
  return 0;
}

}  // namespace

Command pull_command() { return make_command("pull", "Download or update a model, and print its path", pull); }

}  // namespace lockstep
