#include "verify/verify.h"

#include <fmt/format.h>

#include "base/stopwatch.h"
#include "cli/commands.h"
#include "cli/loaded_engine.h"
#include "cli/output.h"

namespace lockstep {
namespace {

int verify_model(const ModelOptions& options) {
  const Gguf file(options.choice.resolve());
  const auto place = [&](int threads) {
    ModelOptions changed = options;
    changed.threads = threads;
    return make_placement(changed, file);
  };
  int passed = 0;
  int failed = 0;
  Stopwatch stopwatch;
  const auto report = [&](const CaseResult& result) {
    ++(result.failure ? failed : passed);
    write_output(fmt::format("{:<12} {} {:7.1f} s{}\n", result.name, result.failure ? "FAIL" : "pass",
                             stopwatch.seconds(), result.failure ? "  " + printable(*result.failure) : ""));
    stopwatch = {};
  };
  verify({&file, place, options.thread_count(), options.cache_types, options.engine_options()}, report);
  write_output(fmt::format("{} passed, {} failed\n", passed, failed));
  return failed == 0 ? 0 : 1;
}

}  // namespace

Command verify_command() {
  return make_command("verify", "Check that state, chunking and threads change no bit of this model's results",
                      verify_model);
}

}  // namespace lockstep
