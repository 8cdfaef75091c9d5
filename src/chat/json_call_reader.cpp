// Calls whose arguments are one JSON object: DeepSeek's up to V3.1, Qwen's and Llama's.

#include <algorithm>
#include <optional>
#include <utility>

#include "base/ascii.h"
#include "chat/call_reader.h"
#include "chat/prompt_json.h"

namespace lockstep {
namespace {

// Llama may write this before a call, which has no other marker.
constexpr std::string_view kPythonTag = "<|python_tag|>";
// A head is read again as it grows. One that is longer holds no tool's name, and is text.
constexpr size_t kLongestHead = 1024;

// The first <...> in the text, or nothing.
std::string_view tag_in(std::string_view text) {
  const size_t begin = text.find('<');
  return begin == text.npos ? "" : text.substr(begin, text.find('>') + 1 - begin);
}

// Takes the pattern off the front of the text, whatever their white space, until one runs out. False if they differ.
bool skip_loosely(std::string_view& text, std::string_view pattern) {
  for (const char expected : pattern) {
    if (is_white_space(expected)) continue;
    text = without_leading(text);
    if (text.empty()) break;
    if (text[0] != expected) return false;
    text.remove_prefix(1);
  }
  return true;
}

std::string with_spaces_for(std::string_view text, std::string_view marker) {
  std::string spaced;
  for (size_t at = 0; !marker.empty() && (at = text.find(marker)) != text.npos;
       text.remove_prefix(at + marker.size())) {
    spaced.append(text.substr(0, at)).append(" ");
  }
  return spaced.append(text);
}

class JsonCallReader final : public CallReader {
 public:
  JsonCallReader(const CallSyntax& syntax, bool has_tools, EventList& events)
      : syntax_(syntax),
        events_(events),
        begin_tag_(tag_in(syntax.call_begin)),
        before_name_(std::string_view(syntax.call_begin).substr(begin_tag_.size())),
        separator_(tag_in(tag_in(before_name_).empty() ? syntax.before_arguments : before_name_)),
        takes_bare_calls_(begin_tag_.empty() && has_tools) {
    for (const std::string_view tag : {tag_in(syntax.calls_begin), begin_tag_, separator_, tag_in(syntax.call_end),
                                       tag_in(syntax.calls_end), takes_bare_calls_ ? kPythonTag : ""}) {
      if (!tag.empty()) markers_.emplace_back(tag);
    }
    if (syntax.calls_begin.empty() && !begin_tag_.empty()) markers_.push_back("\n" + std::string(begin_tag_));
    if (takes_bare_calls_) events_.note_markup();
  }

  std::vector<std::string> openers() const override {
    if (begin_tag_.empty()) return {};
    return {syntax_.calls_begin.empty() ? syntax_.call_begin : syntax_.calls_begin};
  }

  // Within a JSON string, a marker is data.
  std::span<const std::string> markers() const override {
    return std::span(markers_).first(in_string_ ? 0 : markers_.size());
  }

  bool in_markup() const override { return !begin_tag_.empty() && events_.follows_markup() && !in_string_; }

  void on_text(std::string_view text) override {
    for (const char byte : text) {
      switch (place_) {
        case Place::Outside:
          read_outside(byte);
          break;
        case Place::Head:
          read_head(byte);
          break;
        case Place::Arguments:
          read_arguments(byte);
          break;
      }
    }
  }

  void on_marker(std::string_view marker) override {
    if (place_ == Place::Head && marker == separator_) {
      head_ += marker;
      return;
    }
    if (place_ == Place::Head) end_head(marker == tag_in(syntax_.call_end));
    place_ = without_leading(marker) == begin_tag_ ? Place::Head : Place::Outside;
    tail_ = {};
    events_.note_markup();
  }

  void finish() override {
    if (place_ == Place::Head) end_head(false);
  }

 private:
  enum class Place { Outside, Head, Arguments };

  void read_outside(char byte) {
    tail_ = without_leading(tail_);
    if (tail_.starts_with(byte)) {
      tail_.remove_prefix(1);
      events_.note_markup();
    } else if (byte == '{' && takes_bare_calls_ && events_.follows_markup()) {
      place_ = Place::Head;
      head_ = "{";
    } else {
      if (!is_white_space(byte)) tail_ = {};
      events_.add_content({&byte, 1});
    }
  }

  // If the head is a call up to its arguments, or the beginning of that: as much of the name as there is.
  std::optional<std::string_view> name_in_head() const {
    std::string_view rest = head_;
    if (rest.size() > kLongestHead || !skip_loosely(rest, before_name_)) return std::nullopt;
    rest = without_leading(rest);
    const std::string_view name = rest.substr(0, rest.find_first_of(" \t\r\n\"`<{"));
    rest.remove_prefix(name.size());
    if (!skip_loosely(rest, syntax_.before_arguments) || !stripped(rest).empty()) return std::nullopt;
    return name;
  }

  void read_head(char byte) {
    if (const std::string_view name = byte == '{' ? name_in_head().value_or("") : ""; !name.empty()) {
      events_.add(OutputEvent::Kind::CallName, name);
      head_.clear();
      place_ = Place::Arguments;
      depth_ = 0;
      read_arguments(byte);
      return;
    }
    head_ += byte;
    if (takes_bare_calls_ && !name_in_head()) end_head(false);
  }

  // No arguments came where they should have.
  void end_head(bool is_closed) {
    const std::optional<std::string_view> name = name_in_head();
    std::optional<ToolCall> call = takes_bare_calls_ ? std::nullopt : call_in_json(head_);
    if (!call && is_closed && name && !name->empty()) call = {.name = std::string(*name), .arguments = "{}"};
    if (call) {
      events_.add(OutputEvent::Kind::CallName, call->name);
      events_.add(OutputEvent::Kind::CallArguments, call->arguments);
    } else if (takes_bare_calls_) {
      events_.add_content(head_);
    } else if (name) {
      events_.add_content(*name);
    } else {
      events_.add_content(stripped(with_spaces_for(head_, separator_)));
    }
    head_.clear();
    place_ = Place::Outside;
  }

  void read_arguments(char byte) {
    events_.add(OutputEvent::Kind::CallArguments, {&byte, 1});
    if (std::exchange(is_escaped_, false)) return;
    if (byte == '"') in_string_ = !in_string_;
    is_escaped_ = in_string_ && byte == '\\';
    if (!in_string_) depth_ += (byte == '{') - (byte == '}');
    if (depth_ > 0) return;
    place_ = Place::Outside;
    tail_ = std::string_view(syntax_.call_end).substr(0, syntax_.call_end.find('<'));
    events_.note_markup();
  }

  const CallSyntax& syntax_;
  EventList& events_;
  std::string_view begin_tag_;
  std::string_view before_name_;
  std::string_view separator_;
  bool takes_bare_calls_;  // without markers, where the reply begins with one
  std::vector<std::string> markers_;

  Place place_ = Place::Outside;
  std::string head_;       // of a call, between its tag and its arguments
  std::string_view tail_;  // what is still to come between the arguments and the closing tag
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool is_escaped_ = false;
};

}  // namespace

std::unique_ptr<CallReader> make_json_call_reader(const CallSyntax& syntax, bool has_tools, EventList& events) {
  return std::make_unique<JsonCallReader>(syntax, has_tools, events);
}

}  // namespace lockstep
