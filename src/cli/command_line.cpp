#include <CLI/CLI.hpp>

#include "cli/command.h"
#include "cli/completion.h"
#include "cli/flag_names.h"
#include "cli/output.h"

namespace lockstep {
namespace {

// CLI11 reads "-ctk" as "-c tk", so such names are kept from it and replaced by long ones in the arguments.
bool is_long_with_one_dash(const std::string& name) { return name.size() > 2 && name[0] == '-' && name[1] != '-'; }

void use_long_names(const Command& command, std::span<std::string> arguments) {
  for (size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    std::string& word = arguments[i];
    if (word.starts_with("--"))
      std::replace(word.begin(), std::ranges::find(word, '='), '_', '-');  // as llama.cpp does
    const Flag* flag = find_flag(command, word);
    if (flag == nullptr) {
      // Or a mistyped "-ngl" would be reported as a bad value for "-n".
      const bool is_word = is_long_with_one_dash(word) && std::isalpha(static_cast<uint8_t>(word[2]));
      if (is_word) throw UsageError(command.name + " has no flag " + word);
      continue;
    }
    word = names_of(*flag).back();
    const bool value_follows = i + 1 < arguments.size() && !arguments[i + 1].starts_with('-');
    if (flag->value_name.starts_with('[') && !value_follows) {
      word += "=on";
    } else if (!flag->value_name.empty() && ++i == arguments.size()) {
      throw UsageError(word + " needs a value: " + flag->value_name);
    }
  }
}

class HelpFormatter : public CLI::Formatter {
 public:
  explicit HelpFormatter(const Command& command) : command_(command) { column_width(38); }

  std::string make_option_name(const CLI::Option* option, bool is_positional) const override {
    const Flag* flag = find_flag(command_, option->get_name());
    return flag != nullptr ? flag->names : CLI::Formatter::make_option_name(option, is_positional);
  }

 private:
  const Command& command_;
};

void declare_flag(CLI::App& app, const Flag& flag) {
  std::vector<std::string> names = names_of(flag);
  std::erase_if(names, is_long_with_one_dash);
  const auto set = [&flag, name = names.back()](const std::string& value) {
    try {
      flag.set(value);
    } catch (const Error& error) {
      throw UsageError(name + ": " + error.what());
    }
  };
  CLI::Option* option = nullptr;
  if (flag.value_name.empty()) {
    option = app.add_flag_callback(CLI::detail::join(names), [set] { set(""); }, flag.help);
  } else {
    option = app.add_option_function<std::string>(CLI::detail::join(names), set, flag.help);
    option->type_name(flag.value_name)->trigger_on_parse();
  }
  if (flag.help.empty()) option->group("");
}

}  // namespace

const Command* parse_command_line(std::span<const Command> commands, std::vector<std::string> arguments) {
  if (!arguments.empty() && arguments[0] == "--complete") {
    write_output(complete_words(commands, std::span(arguments).subspan(1)));
    return nullptr;
  }
  if (!arguments.empty() && arguments[0] == "help") {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  CLI::App app("Runs DeepSeek models, with the same bits whatever the chunking, threads, caching or placement.",
               "lockstep");
  app.set_version_flag("--version", "lockstep " LOCKSTEP_VERSION);
  app.require_subcommand(1);
  const Command* chosen = nullptr;
  for (const Command& command : commands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
    if (arguments.empty() || arguments[0] != command.name) continue;
    chosen = &command;
    subcommand.formatter(std::make_shared<HelpFormatter>(command));
    for (const Flag& flag : command.flags.all()) declare_flag(subcommand, flag);
  }
  if (chosen != nullptr) {
    use_long_names(*chosen, arguments);
  } else if (arguments.empty()) {
    throw UsageError("name a command");
  } else if (!arguments[0].starts_with('-')) {
    throw UsageError("there is no command " + arguments[0]);
  }

  try {
    std::ranges::reverse(arguments);
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    write_output(text.str());
    return nullptr;
  } catch (const CLI::ParseError& error) {
    if (chosen == nullptr) throw UsageError("name a command first");
    const CLI::Option* model = app.get_subcommand(chosen->name)->get_option_no_throw("--model");
    const bool may_be_a_model = dynamic_cast<const CLI::ExtrasError*>(&error) && model != nullptr && model->empty();
    throw UsageError(error.what() + std::string(may_be_a_model ? "; a model's file goes after -m" : ""));
  }
  if (chosen == nullptr) throw UsageError("name a command first");
  return chosen;
}

}  // namespace lockstep
