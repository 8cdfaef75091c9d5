#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace lockstep {

// Cuts text with the first pattern, each resulting piece with the second, and so on. Matches and the text between them
// are both pieces, and a pattern sees only its own piece.
class Splitter {
 public:
  using Sink = std::function<void(std::string_view piece)>;

  // In PCRE2's syntax, except that \s is Unicode's White_Space. No pattern may match the empty text.
  explicit Splitter(std::span<const std::string_view> patterns);
  ~Splitter();

  // Hands over non-empty pieces that make up `text`, in order. Bytes that are not UTF-8 are pieces of their own.
  void split(std::string_view text, const Sink& sink) const;

 private:
  class Pattern;
  class Search;
  void split_from(size_t level, std::string_view text, Search& search, const Sink& sink) const;

  std::vector<Pattern> patterns_;
};

}  // namespace lockstep
