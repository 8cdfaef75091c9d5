#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// Writes to standard output at once. An Error if it is full or closed.
void write_output(std::string_view text);

// Valid UTF-8 with control characters escaped, so that text from a file cannot steer a terminal.
// `keep_layout` spares line feeds and tabs.
std::string printable(std::string_view text, bool keep_layout = false);

}  // namespace lockstep
