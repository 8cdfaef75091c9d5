#include "cli/model_choice.h"

#include <algorithm>

#include "hub/model_source.h"

namespace lockstep {

void ModelChoice::declare(Flags& flags) {
  flags.text("-m,--model", "FILE", file, "A GGUF file, any part of a split set, or a safetensors folder");
  flags.text("-hf,-hfr,--hf-repo", "REPO[:QUANT]", repository, "A Hugging Face repository, downloaded once");
}

std::filesystem::path ModelChoice::resolve() const {
  if (file.empty() == repository.empty()) throw UsageError("name one model, with -m FILE or -hf REPO");
  std::error_code unknown;  // whoever opens the file will report it
  const std::filesystem::path path = file;
  if (std::filesystem::is_regular_file(repository, unknown))
    throw UsageError(repository + " is a file here; name it with -m");
  if (std::ranges::count(file, '/') == 1 && path.extension() != ".gguf" && !exists(path.parent_path(), unknown)) {
    fail("there is no file {}; a Hugging Face repository goes after -hf", file);
  }
  return file.empty() ? pull_model(repository) : local_model(file);
}

}  // namespace lockstep
