#include "base/error.h"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>

namespace lockstep {

void throw_error(fmt::string_view format, fmt::format_args args, bool with_errno) {
  const int cause = errno;
  std::string message = fmt::vformat(format, args);
  if (with_errno) message += ": " + std::generic_category().message(cause);
  throw Error(message);
}

}  // namespace lockstep
