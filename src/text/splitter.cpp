#include "text/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cassert>
#include <cstdint>
#include <new>
#include <string>

#include "base/error.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

template <class T>
using Pcre2Pointer = std::unique_ptr<T, void (*)(T*)>;

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// PCRE2's own \s is either ASCII only or includes U+180E.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string result;
  while (!pattern.empty()) {
    const std::string_view item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    pattern.remove_prefix(item.size());
  }
  return result;
}

}  // namespace

class Splitter::Pattern {
 public:
  explicit Pattern(std::string_view pattern) {
    const std::string source = with_unicode_spaces(pattern);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_UTF, &error, &offset, nullptr));
    if (!code_) fail("PCRE2 cannot compile a tokenizer pattern ({}); it needs Unicode support", pcre2_message(error));
    // Where the system forbids generated code this fails, and pcre2_match interprets the pattern.
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  const pcre2_code* code() const { return code_.get(); }

 private:
  Pcre2Pointer<pcre2_code> code_{nullptr, pcre2_code_free};
};

// One thread's matching memory.
class Splitter::Search {
 public:
  Search() {
    if (!match_ || !context_) throw std::bad_alloc();
    // The patterns backtrack only linearly, but over a run of any length.
    pcre2_set_match_limit(context_.get(), UINT32_MAX);
  }

  // The first match from `start` on, or the empty end of `text`. PCRE2's own check of the UTF-8 would read the whole
  // rest of the text for every match, so the caller makes it once.
  std::string_view next(const Pattern& pattern, std::string_view text, size_t start) {
    const int result = pcre2_match(pattern.code(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
                                   PCRE2_NO_UTF_CHECK, match_.get(), context_.get());
    if (result == PCRE2_ERROR_NOMATCH) return text.substr(text.size());
    if (result < 0) fail("cannot split the text into words: {}", pcre2_message(result));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
    assert(bounds[0] < bounds[1]);
    return text.substr(bounds[0], bounds[1] - bounds[0]);
  }

 private:
  Pcre2Pointer<pcre2_match_data> match_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Pcre2Pointer<pcre2_match_context> context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

Splitter::Splitter(std::span<const std::string_view> patterns) : patterns_(patterns.begin(), patterns.end()) {}

Splitter::~Splitter() = default;

void Splitter::split(std::string_view text, const Sink& sink) const {
  Search search;
  while (!text.empty()) {
    size_t length = valid_utf8_length(text);
    if (length > 0) {
      split_from(0, text.substr(0, length), search, sink);
    } else {
      length = first_utf8_unit(text).length;
      sink(text.substr(0, length));
    }
    text.remove_prefix(length);
  }
}

void Splitter::split_from(size_t level, std::string_view text, Search& search, const Sink& sink) const {
  if (text.empty()) return;
  if (level == patterns_.size()) return sink(text);
  for (size_t done = 0; done < text.size();) {
    const std::string_view match = search.next(patterns_[level], text, done);
    const size_t match_start = match.data() - text.data();
    split_from(level + 1, text.substr(done, match_start - done), search, sink);
    split_from(level + 1, match, search, sink);
    done = match_start + match.size();
  }
}

}  // namespace lockstep
