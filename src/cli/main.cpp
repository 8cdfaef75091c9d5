#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "base/failure_text.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/ranks.h"
#include "cli/signals.h"

namespace lockstep {
namespace {

// The next file to be opened would take a closed stream's number, and get its text. Writing to these still fails.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

int run_program(std::vector<std::string> arguments) {
  const std::array commands = {run_command(),        chat_command(),    serve_command(),    plan_command(),
                               verify_command(),     logits_command(),  tokenize_command(), bench_command(),
                               perplexity_command(), imatrix_command(), quantize_command(), inspect_command(),
                               pull_command()};
  const Command* command = parse_command_line(commands, std::move(arguments));
  return command != nullptr ? run_on_ranks(*command) : 0;
}

// Messages quote files, and must not throw when standard error is closed.
void report_failure(std::string_view message, const char* advice = "") noexcept {
  std::fprintf(stderr, "lockstep: %s%s\n", printable(message, true).c_str(), advice);
}

}  // namespace
}  // namespace lockstep

int main(int count, char** arguments) {
  using namespace lockstep;
  occupy_closed_streams();
  handle_signals();
  try {
    return run_program({arguments + 1, arguments + count});
  } catch (const UsageError& error) {
    report_failure(error.what(), "\nSee lockstep --help, or lockstep COMMAND --help.");
    return 2;
  } catch (const std::bad_alloc& error) {
    std::fprintf(stderr, "lockstep: %s\n", failure_text(error));
  } catch (const std::exception& error) {
    report_failure(error.what());
  }
  return 1;
}
