#include "cli/text_input.h"

#include <algorithm>

#include "base/file_io.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

int64_t line_number(std::string_view text, size_t offset) {
  return 1 + std::ranges::count(text.substr(0, offset), '\n');
}

}  // namespace

std::string read_text_file(const std::string& path) {
  std::string text = read_file(path);
  if (text.contains('\0') || text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail("{} is binary or UTF-16; save it as UTF-8 text", path);
  }
  if (const size_t valid = valid_utf8_length(text); valid < text.size()) {
    fail("{}, line {}, is not UTF-8; save the file as UTF-8 text", path, line_number(text, valid));
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  std::string lines;
  for (const char c : text) {
    if (c == '\n' && lines.ends_with('\r')) lines.pop_back();
    lines += c;
  }
  return lines;
}

void TextInput::declare(Flags& flags) {
  flags.add({"-p,--prompt", "TEXT", "The text", [this](const std::string& value) { text = value; }});
  flags.add({"-f,--file", "FILE", "A file that holds the text", [this](const std::string& value) { file = value; }});
}

std::string TextInput::exact_bytes() const {
  if (text.has_value() == file.has_value()) throw UsageError("give one text, with -p TEXT or -f FILE");
  return text ? *text : read_file(*file);
}

std::string TextInput::as_typed() const {
  if (text || !file) return exact_bytes();
  std::string typed = read_text_file(*file);
  if (typed.ends_with('\n')) typed.pop_back();
  return typed;
}

std::vector<Token> read_token_file(const std::string& path) {
  constexpr std::string_view kSpace = " \t\n\r\v\f";
  constexpr size_t kLongestQuoted = 40;
  const std::string text = read_text_file(path);
  std::vector<Token> tokens;
  for (size_t start = text.find_first_not_of(kSpace); start != std::string::npos;) {
    const size_t end = std::min(text.find_first_of(kSpace, start), text.size());
    try {
      const std::string_view word = std::string_view(text).substr(start, std::min(end - start, kLongestQuoted));
      tokens.push_back(static_cast<Token>(parse_integer(word, 0, INT32_MAX)));
    } catch (const Error& error) {
      fail("{}, line {}: {}; the file should hold token ids separated by white space", path, line_number(text, start),
           error.what());
    }
    start = text.find_first_not_of(kSpace, end);
  }
  if (tokens.empty()) fail("{} holds no token ids", path);
  return tokens;
}

}  // namespace lockstep
