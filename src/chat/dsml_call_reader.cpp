// Calls in DSML, in the spellings of V3.2, V4 and V4.1 alike, with their parameters turned into a JSON object.

#include <algorithm>
#include <optional>
#include <utility>

#include "base/ascii.h"
#include "chat/call_reader.h"
#include "chat/dialect.h"
#include "chat/prompt_json.h"

namespace lockstep {
namespace {

constexpr std::string_view kOuterWords[] = {"function_calls", "tool_calls", "calls"};

// Takes `expected` off the front of the text, or as much of it as the text has before it ends.
bool take(std::string_view& text, std::string_view expected) {
  if (!expected.starts_with(text.substr(0, expected.size()))) return false;
  text.remove_prefix(std::min(text.size(), expected.size()));
  return true;
}

// The inside of a tag, which may be cut off anywhere.
struct DsmlTag {
  enum class Kind { Unknown, Calls, Invoke, Parameter };

  explicit DsmlTag(std::string_view text) {
    std::string_view rest = without_leading(text);
    if (std::ranges::any_of(kOuterWords, [&](std::string_view word) { return take(rest, word); })) {
      kind = Kind::Calls;
    } else if (take(rest, "invoke")) {
      kind = Kind::Invoke;
    } else if (take(rest, "parameter")) {
      kind = Kind::Parameter;
    }
    while (kind != Kind::Unknown && !(rest = without_leading(rest)).empty()) {
      if (kind != Kind::Calls && name.empty() && take(rest, "name=\"")) {
        name = rest.substr(0, rest.find('"'));
        rest.remove_prefix(name.size());
        take(rest, "\"");
      } else if (take(rest, R"(string="true")")) {
        is_string = true;
      } else if (!take(rest, R"(string="false")")) {
        break;
      }
    }
    stray_text = rest;
  }

  Kind kind = Kind::Unknown;
  std::string_view name;
  bool is_string = false;
  std::string_view stray_text;
};

class DsmlCallReader final : public CallReader {
 public:
  explicit DsmlCallReader(EventList& events) : events_(events) {
    const std::string dsml(kDsml);
    tag_starts_ = {"\n\n<" + dsml, "\n<" + dsml, "<" + dsml, "</" + dsml, dsml};
    tag_ends_ = tag_starts_;
    tag_ends_.insert(tag_ends_.end(), {">", "\n"});
    value_ends_ = {"</" + dsml + "parameter>", "</" + dsml + " parameter>"};
  }

  std::vector<std::string> openers() const override {
    std::vector<std::string> tags;
    for (const std::string_view word : kOuterWords) {
      const std::string tag = "<" + std::string(kDsml) + (word == "calls" ? " " : "") + std::string(word) + ">";
      tags.insert(tags.end(), {tag, "\n\n" + tag});
    }
    return tags;
  }

  std::span<const std::string> markers() const override {
    if (place_ == Place::Tag) return tag_ends_;
    return place_ == Place::Outside ? tag_starts_ : value_ends_;
  }

  bool in_markup() const override {
    return place_ == Place::Tag || (place_ == Place::Outside && events_.follows_markup());
  }

  void on_text(std::string_view text) override {
    switch (place_) {
      case Place::Outside:
        events_.add_content(text);
        break;
      case Place::String:
        add_arguments(json_escaped(text));
        break;
      case Place::Tag:
      case Place::Json:
        held_quotes_ += std::ranges::count(text, '"');
        held_ += text;
        break;
    }
  }

  void on_marker(std::string_view marker) override {
    if (place_ == Place::Tag && marker == ">" && held_quotes_ % 2 == 1) {
      held_ += marker;
      return;
    }
    const Place place = std::exchange(place_, Place::Outside);
    const std::string held = std::exchange(held_, "");
    held_quotes_ = 0;
    events_.note_markup();
    if (place == Place::String) {
      add_arguments("\"");
    } else if (place == Place::Json) {
      add_arguments(is_json(held) ? std::string(stripped(held)) : "\"" + json_escaped(held) + "\"");
    } else if (marker.contains(kDsml)) {
      if (place == Place::Tag) abandon_tag(DsmlTag(held));
      place_ = Place::Tag;
      is_closing_ = marker.contains("/");
    } else {
      read_tag(DsmlTag(held));
      if (marker == "\n" && place_ == Place::Outside) events_.add_content(marker);
    }
  }

  void finish() override {
    if (place_ == Place::Tag) abandon_tag(DsmlTag(held_));
    if (place_ == Place::Json) add_arguments(held_);
  }

 private:
  enum class Place { Outside, Tag, String, Json };

  void add_arguments(std::string_view json) { events_.add(OutputEvent::Kind::CallArguments, json); }

  void end_call() {
    if (parameters_) add_arguments(*parameters_ == 0 ? "{}" : "}");
    parameters_.reset();
  }

  void read_tag(const DsmlTag& tag) {
    using Kind = DsmlTag::Kind;
    if (tag.kind == Kind::Calls || (tag.kind == Kind::Invoke && tag.name.empty() && is_closing_)) {
      end_call();
    } else if (tag.kind == Kind::Invoke && !tag.name.empty()) {
      end_call();
      events_.add(OutputEvent::Kind::CallName, tag.name);
      parameters_ = 0;
    } else if (tag.kind == Kind::Parameter && parameters_ && !is_closing_) {
      place_ = tag.is_string ? Place::String : Place::Json;
      add_arguments(((*parameters_)++ == 0 ? "{\"" : ", \"") + json_escaped(tag.name) + "\": ");
      if (tag.is_string) add_arguments("\"");
    } else {
      events_.add_content(tag.name);
    }
    events_.add_content(tag.stray_text);
  }

  void abandon_tag(const DsmlTag& tag) {
    events_.add_content(tag.name);
    events_.add_content(tag.stray_text);
  }

  EventList& events_;
  std::vector<std::string> tag_starts_;
  std::vector<std::string> tag_ends_;
  std::vector<std::string> value_ends_;

  Place place_ = Place::Outside;
  std::string held_;  // a tag's inside, or a value that should be JSON
  int64_t held_quotes_ = 0;
  bool is_closing_ = false;
  std::optional<int64_t> parameters_;  // of the open call, so far
};

}  // namespace

std::unique_ptr<CallReader> make_dsml_call_reader(EventList& events) {
  return std::make_unique<DsmlCallReader>(events);
}

}  // namespace lockstep
