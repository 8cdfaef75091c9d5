#include "cli/line_input.h"

#include <poll.h>
#include <unistd.h>

#include <cstdio>

#include "cli/signals.h"
#include "cli/text_input.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

// A signal that another thread takes does not wake this one.
constexpr int kSignalCheckMilliseconds = 50;

bool input_comes_within(int milliseconds) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return poll(&input, 1, milliseconds) > 0;
}

std::string as_utf8(std::string line) {
  if (valid_utf8_length(line) < line.size()) fail("standard input is not UTF-8; convert it, as iconv does");
  return line;
}

}  // namespace

bool input_is_waiting() { return input_comes_within(0); }

std::optional<char> read_input_byte() {
  while (!stop_requested()) {
    if (!input_comes_within(kSignalCheckMilliseconds)) continue;
    char byte = 0;
    return read(STDIN_FILENO, &byte, 1) == 1 ? std::optional(byte) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<std::string> read_plain_line(const char* prompt) {
  std::fputs(prompt, stderr);
  std::string line;
  while (const std::optional<char> byte = read_input_byte()) {
    if (*byte == '\n') return as_utf8(std::move(line));
    if (*byte == '\0') fail("standard input is binary or UTF-16; save it as UTF-8 text");
    line += *byte;
    if (line == kByteOrderMark) line.clear();
  }
  return line.empty() || stop_requested() ? std::nullopt : std::optional(as_utf8(std::move(line)));
}

}  // namespace lockstep
