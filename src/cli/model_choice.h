#pragma once

#include <filesystem>

#include "cli/flags.h"

namespace lockstep {

// -m or -hf.
struct ModelChoice {
  std::string file;
  std::string repository;

  void declare(Flags& flags);
  // The GGUF file, downloaded or converted if need be.
  std::filesystem::path resolve() const;
};

}  // namespace lockstep
