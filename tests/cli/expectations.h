#pragma once

#include <gmock/gmock.h>

#include "cli/program.h"

namespace lockstep::test {

// For an Outcome: its status, and a text among its errors.
MATCHER_P2(ExitsWith, status, text, "") {
  *result_listener << "the status is " << arg.status << " after: " << arg.errors;
  return arg.status == status && arg.errors.contains(text);
}

inline auto Succeeds() { return ExitsWith(0, ""); }

inline std::string golden_model(const std::string& name) { return test_data("golden") / name / "model.gguf"; }

}  // namespace lockstep::test
