#include "cli/completion.h"

#include "base/split.h"
#include "cli/flag_names.h"

namespace lockstep {
namespace {

std::string offer(const std::string& typed, const std::string& candidate, const std::string& help) {
  return candidate.starts_with(typed) ? candidate + "\t" + help + "\n" : "";
}

std::string complete_command(std::span<const Command> commands, const std::string& typed) {
  if (typed.starts_with('-'))
    return offer(typed, "--help", "List the commands") + offer(typed, "--version", "Print it");
  std::string lines;
  for (const Command& command : commands) lines += offer(typed, command.name, command.summary);
  return lines;
}

std::string complete_flag(const Command& command, const std::string& typed) {
  std::string lines;
  for (const Flag& flag : command.flags.all()) {
    if (flag.help.empty() || !flag.names.starts_with('-')) continue;
    for (const std::string& name : names_of(flag)) lines += offer(typed, name, flag.help);
  }
  return lines + offer(typed, "--help", "List the flags");
}

// The value's name tells its kind. `lead` is the "--flag=" before it, if that is part of the word.
std::string complete_value(const Flag& flag, const std::string& typed, const std::string& lead = "") {
  if (flag.value_name == "FILE" || flag.value_name == "[FILE]") return ":files\n";
  if (flag.value_name == "DIR") return ":folders\n";
  const std::vector<std::string> choices = split_at(flag.value_name, "|");
  if (choices.size() < 2) return "";
  std::string lines;
  for (const std::string& choice : choices) lines += offer(typed, lead + choice, "");
  return lines;
}

const Flag* positional_at(const Command& command, int64_t index) {
  for (const Flag& flag : command.flags.all()) {
    if (!flag.names.starts_with('-') && index-- == 0) return &flag;
  }
  return nullptr;
}

std::string complete_argument(const Command& command, std::span<const std::string> before, const std::string& typed) {
  const Flag* awaiting = nullptr;
  int64_t positionals = 0;
  const auto is_value = [&](const std::string& word) {
    return awaiting != nullptr && !(awaiting->value_name.starts_with('[') && word.starts_with('-'));
  };
  for (const std::string& word : before) {
    const Flag* flag = is_value(word) ? nullptr : find_flag(command, word);
    if (!is_value(word) && !word.starts_with('-')) ++positionals;
    awaiting = flag != nullptr && !flag->value_name.empty() ? flag : nullptr;
  }

  if (is_value(typed)) return complete_value(*awaiting, typed);
  if (const size_t equals = typed.find('='); typed.starts_with("--") && equals != std::string::npos) {
    const Flag* flag = find_flag(command, typed.substr(0, equals));
    return flag != nullptr ? complete_value(*flag, typed, typed.substr(0, equals + 1)) : "";
  }
  const Flag* positional = typed.starts_with('-') ? nullptr : positional_at(command, positionals);
  return positional != nullptr ? complete_value(*positional, typed) : complete_flag(command, typed);
}

}  // namespace

std::string complete_words(std::span<const Command> commands, std::span<const std::string> words) {
  if (words.size() < 2) return complete_command(commands, words.empty() ? "" : words[0]);
  const auto command = std::ranges::find(commands, words[0], &Command::name);
  return command != commands.end() ? complete_argument(*command, words.subspan(1, words.size() - 2), words.back()) : "";
}

}  // namespace lockstep
