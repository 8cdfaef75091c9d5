#include "chat/call_reader.h"

#include <utility>

#include "base/ascii.h"

namespace lockstep {

void EventList::add(OutputEvent::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (events_.empty() || events_.back().kind != kind || kind == OutputEvent::Kind::CallName) events_.push_back({kind});
  events_.back().text += text;
}

void EventList::add_content(std::string_view text) {
  if (follows_markup_ && stripped(text).empty()) {
    space_ += text;
    return;
  }
  follows_markup_ = false;
  add(OutputEvent::Kind::Content, std::exchange(space_, ""));
  add(OutputEvent::Kind::Content, text);
}

void EventList::note_markup() {
  follows_markup_ = true;
  space_.clear();
}

std::vector<OutputEvent> EventList::take() { return std::exchange(events_, {}); }

}  // namespace lockstep
