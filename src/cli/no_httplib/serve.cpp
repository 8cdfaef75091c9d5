#include "cli/commands.h"

namespace lockstep {

Command serve_command() {
  const auto refuse = []() -> int { fail("this build has no server, as cpp-httplib was missing; run scripts/setup"); };
  return {"serve", "Missing from this build, which was made without cpp-httplib", {}, refuse};
}

}  // namespace lockstep
