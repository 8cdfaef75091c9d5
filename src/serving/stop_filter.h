#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lockstep {

// Passes a text on up to the stop string that ends first, wherever the text is cut into pieces.
class StopFilter {
 public:
  // Empty strings are ignored. Too many, one too long or one that is not UTF-8 is an Error.
  explicit StopFilter(std::vector<std::string> stop_strings);

  // Returns the text that can no longer be part of a stop string. Nothing passes once one was met.
  std::string push(std::string_view text);
  // What was held back in vain.
  std::string finish();

  const std::optional<std::string>& met() const { return met_; }

 private:
  std::vector<std::string> stop_strings_;
  std::string held_;
  std::optional<std::string> met_;
};

}  // namespace lockstep
