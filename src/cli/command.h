#pragma once

#include <memory>
#include <span>

#include "cli/flags.h"

namespace lockstep {

struct Command {
  std::string name;
  std::string summary;
  Flags flags;
  std::function<int()> run;  // returns the exit status
};

// `Options` holds the command's settings and binds them to flags in declare(Flags&).
template <class Options>
Command make_command(std::string name, std::string summary, int (*run)(const Options&)) {
  const auto options = std::make_shared<Options>();
  Command command{std::move(name), std::move(summary), {}, [options, run] { return run(*options); }};
  options->declare(command.flags);
  return command;
}

// Sets the flags of the command that the arguments name, and returns it. Returns null after printing help or the
// version, and throws a UsageError for anything else.
const Command* parse_command_line(std::span<const Command> commands, std::vector<std::string> arguments);

}  // namespace lockstep
