#pragma once

#include <fmt/format.h>

#include <stdexcept>

namespace lockstep {

// Bad input or a failing environment, in words for the user. Our own bugs are assertions instead.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args, bool with_errno);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(format.get(), fmt::make_format_args(args...), false);
}

// Ends the message with the system's words for errno.
template <class... Args>
[[noreturn]] void fail_with_errno(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(format.get(), fmt::make_format_args(args...), true);
}

}  // namespace lockstep
