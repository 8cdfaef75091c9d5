#include "cli/overwriting.h"

#include <filesystem>

#include "cli/flags.h"
#include "format/gguf_parser.h"

namespace lockstep {

void refuse_to_overwrite(const std::string& output, std::initializer_list<std::string> others) {
  const auto resolved = [](const std::string& name) {
    std::error_code ignored;  // whoever opens the file will report it
    return std::filesystem::weakly_canonical(std::filesystem::absolute(name), ignored);
  };
  if (output.empty() || resolved(output).empty() || std::filesystem::is_other(resolved(output))) return;
  for (const std::string& other : others) {
    if (!other.empty() && resolved(other) == resolved(output)) {
      throw UsageError("writing " + output + " would replace another of this command's files; choose another name");
    }
  }
  // A command's own model may be one of several parts, or lie in a cache under another name.
  if (is_gguf_file(output)) throw UsageError("writing " + output + " would replace a model; choose another name");
}

}  // namespace lockstep
