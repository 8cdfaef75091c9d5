#include "chat/reply_reader.h"

#include <algorithm>

#include "base/ascii.h"

namespace lockstep {
namespace {

// A reply that ends in no more of a marker than this, as in "<", "</｜" or "<tool", ends in text.
constexpr size_t kLongestInnocentPrefix = 5;

}  // namespace

OutputParser::Reader::Reader(const Dialect& dialect, const ChatPrompt& prompt)
    : has_line_feeds_(dialect.thinking.has_line_feeds),
      calls_(dialect.tools.calls.parameter ? make_dsml_call_reader(events_)
                                           : make_json_call_reader(dialect.tools.calls, prompt.has_tools, events_)),
      reasoning_ends_(calls_->openers()),
      place_(prompt.reply_start) {
  reasoning_ends_.emplace_back(kThinkEnd);
  if (has_line_feeds_) reasoning_ends_.push_back("\n" + std::string(kThinkEnd));
}

std::vector<OutputEvent> OutputParser::Reader::read(std::string_view bytes, bool is_last) {
  held_ += bytes;
  std::string_view rest = held_;
  while (!rest.empty()) {
    if (skips_line_feeds_) {
      rest = without_leading(rest, "\n");
      skips_line_feeds_ = rest.empty();
    } else if (!(place_ == ReplyStart::Undecided ? read_opening(rest, is_last) : read_marker_or_text(rest, is_last))) {
      break;
    }
  }
  held_.erase(0, held_.size() - rest.size());
  if (is_last) {
    on_text(utf8_.finish());
    calls_->finish();
  }
  return events_.take();
}

bool OutputParser::Reader::read_opening(std::string_view& bytes, bool is_last) {
  const std::string_view start = without_leading(bytes.substr(opening_space_));
  opening_space_ = bytes.size() - start.size();
  if (start.starts_with(kThinkBegin)) {
    bytes = start.substr(kThinkBegin.size());
    place_ = ReplyStart::Reasoning;
    skips_line_feeds_ = has_line_feeds_;
    return true;
  }
  if (!is_last && kThinkBegin.starts_with(start)) return false;
  place_ = ReplyStart::Content;
  return true;
}

bool OutputParser::Reader::read_marker_or_text(std::string_view& bytes, bool is_last) {
  std::string_view marker;  // the longest that the bytes begin with
  bool may_grow = false;
  for (const std::string& candidate : place_ == ReplyStart::Reasoning ? reasoning_ends_ : calls_->markers()) {
    if (candidate[0] != bytes[0]) continue;
    if (!bytes.starts_with(candidate)) {
      may_grow = may_grow || candidate.starts_with(bytes);
    } else if (candidate.size() > marker.size()) {
      marker = candidate;
    }
  }
  if (may_grow && !is_last) return false;
  if (marker.empty()) {
    const bool in_markup = place_ == ReplyStart::Content && calls_->in_markup();
    if (may_grow && (in_markup || without_leading(bytes).size() > kLongestInnocentPrefix)) return false;
    on_text(utf8_.push(bytes.substr(0, 1)));
    bytes.remove_prefix(1);
    return true;
  }
  on_text(utf8_.finish());
  if (place_ == ReplyStart::Content) {
    bytes.remove_prefix(marker.size());
    calls_->on_marker(marker);
    return true;
  }
  // Anything but </think> opens a call, and is left for its reader.
  place_ = ReplyStart::Content;
  if (marker.ends_with(kThinkEnd)) {
    bytes.remove_prefix(marker.size());
    skips_line_feeds_ = has_line_feeds_;
  }
  return true;
}

void OutputParser::Reader::on_text(std::string_view text) {
  if (place_ == ReplyStart::Reasoning) {
    events_.add(OutputEvent::Kind::Reasoning, text);
  } else if (!text.empty()) {
    calls_->on_text(text);
  }
}

}  // namespace lockstep
