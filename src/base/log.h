#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <string>

namespace lockstep {

// One line for the user on standard error.
template <class... Args>
void log_line(fmt::format_string<Args...> format, Args&&... args) {
  fmt::println(stderr, format, static_cast<Args&&>(args)...);
}

// "1.5 GiB"
std::string size_text(double bytes);

}  // namespace lockstep
