#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <string>
#include <string_view>

namespace lockstep {

// To standard error. A log that is full or has lost its reader is no reason to stop working, so this never fails.
void write_log(std::string_view text);

// One line of it.
template <class... Args>
void log_line(fmt::format_string<Args...> format, Args&&... args) {
  write_log(fmt::format(format, static_cast<Args&&>(args)...) + '\n');
}

// "1.5 GiB"
std::string size_text(double bytes);

}  // namespace lockstep
