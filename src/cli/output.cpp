#include "cli/output.h"

#include <fmt/format.h>

#include <cstdio>

#include "base/error.h"
#include "text/utf8_stream.h"

namespace lockstep {

void write_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_with_errno("cannot write to standard output");
  }
}

std::string printable(std::string_view text, bool keep_layout) {
  Utf8Stream stream;
  std::string valid = stream.push(text);
  valid += stream.finish();

  std::string escaped;
  for (size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<uint8_t>(valid[i]);
    if (byte == '\n') {
      escaped += keep_layout ? "\n" : "\\n";
    } else if ((byte < 0x20 && !(keep_layout && byte == '\t')) || byte == 0x7F) {
      escaped += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xC2 && static_cast<uint8_t>(valid[i + 1]) < 0xA0) {  // U+0080 to U+009F
      escaped += fmt::format("\\u{:04x}", static_cast<uint8_t>(valid[++i]));
    } else {
      escaped += valid[i];
    }
  }
  return escaped;
}

}  // namespace lockstep
