#include "serving/stop_filter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "serving/generation.h"
#include "text/utf8_stream.h"

namespace lockstep {

StopFilter::StopFilter(std::vector<std::string> stop_strings) : stop_strings_(std::move(stop_strings)) {
  std::erase(stop_strings_, "");
  if (std::ssize(stop_strings_) > kMostStopStrings) {
    fail("there are {} stop strings; the limit is {}", stop_strings_.size(), kMostStopStrings);
  }
  for (const std::string& stop : stop_strings_) {
    if (std::ssize(stop) > kLongestStopString) {
      fail("a stop string has {} bytes; the limit is {}", stop.size(), kLongestStopString);
    }
    if (Utf8Stream().push(stop) != stop) fail("a stop string is not valid UTF-8");
  }
  // Of those that end together, the longest counts.
  std::ranges::stable_sort(stop_strings_, std::greater(), &std::string::size);
}

std::string StopFilter::push(std::string_view text) {
  if (met_) return {};
  for (const char byte : text) {
    held_ += byte;
    const auto stop = std::ranges::find_if(stop_strings_, [&](const std::string& s) { return held_.ends_with(s); });
    if (stop == stop_strings_.end()) continue;
    met_ = *stop;
    held_.resize(held_.size() - stop->size());
    return finish();
  }
  std::string_view rest = held_;
  const auto begins_with_rest = [&](const std::string& stop) { return stop.starts_with(rest); };
  while (!rest.empty() && std::ranges::none_of(stop_strings_, begins_with_rest)) rest.remove_prefix(1);
  std::string passed = held_.substr(0, held_.size() - rest.size());
  held_.erase(0, passed.size());
  return passed;
}

std::string StopFilter::finish() { return std::exchange(held_, {}); }

}  // namespace lockstep
