#include "cli/model_choice.h"

#include "hub/model_source.h"

namespace lockstep {

void ModelChoice::declare(Flags& flags) {
  flags.text("-m,--model", "FILE", file, "A GGUF file, any part of a split set, or a safetensors folder");
  flags.text("-hf,-hfr,--hf-repo", "REPO[:QUANT]", repository, "A Hugging Face repository, downloaded once");
}

std::filesystem::path ModelChoice::resolve() const {
  if (file.empty() == repository.empty()) throw UsageError("name one model, with -m FILE or -hf REPO");
  return file.empty() ? pull_model(repository) : local_model(file);
}

}  // namespace lockstep
