#pragma once

#include <optional>

#include "base/numbers.h"
#include "cli/flags.h"

namespace lockstep {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Without a byte order mark, and with LF for CRLF. An Error unless it is UTF-8 text.
std::string read_text_file(const std::string& path);

// -p or -f.
struct TextInput {
  std::optional<std::string> text;
  std::optional<std::string> file;

  void declare(Flags& flags);
  std::string exact_bytes() const;
  // A file as its author saw it in an editor: without a byte order mark or a last line break, and with LF for CRLF.
  std::string as_typed() const;
};

// Token ids separated by white space. There is at least one.
std::vector<Token> read_token_file(const std::string& path);

}  // namespace lockstep
