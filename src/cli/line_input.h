#pragma once

// Standard input, read so that Ctrl-C never has to wait for it.

#include <functional>
#include <optional>
#include <string>

namespace lockstep {

// Returns a line without its line feed, or nothing at the end of the input or once stop_requested().
using LineReader = std::function<std::optional<std::string>(const char* prompt)>;

// For a terminal: with editing and history where the build has libedit, which selects the file that defines this.
LineReader make_line_editor();

// The same result from any input, with the prompt on standard error.
std::optional<std::string> read_plain_line(const char* prompt);

// Nothing at the end of the input or once stop_requested().
std::optional<char> read_input_byte();
bool input_is_waiting();

}  // namespace lockstep
