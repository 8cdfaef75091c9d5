#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/call_syntax.h"
#include "chat/output_parser.h"

namespace lockstep {

// Collects events, and joins neighbours of one kind.
class EventList {
 public:
  void add(OutputEvent::Kind kind, std::string_view text);
  // White space that only separates markup from markup, or from the end of the reply, is not content.
  void add_content(std::string_view text);
  void note_markup();
  bool follows_markup() const { return follows_markup_; }
  std::vector<OutputEvent> take();

 private:
  std::vector<OutputEvent> events_;
  bool follows_markup_ = false;
  std::string space_;  // since that markup
};

// Tells content from tool calls in what follows the reasoning. It is given the reply as markers and the text between
// them, a character at a time.
class CallReader {
 public:
  virtual ~CallReader() = default;

  // What ends reasoning that the model forgot to close.
  virtual std::vector<std::string> openers() const = 0;
  // What to look for next.
  virtual std::span<const std::string> markers() const = 0;
  // Whether the text so far ends within a call's markup, as opposed to content or arguments.
  virtual bool in_markup() const = 0;

  virtual void on_text(std::string_view text) = 0;
  virtual void on_marker(std::string_view marker) = 0;
  virtual void finish() = 0;
};

// The syntax and the list must outlive the reader.
std::unique_ptr<CallReader> make_json_call_reader(const CallSyntax& syntax, bool has_tools, EventList& events);
std::unique_ptr<CallReader> make_dsml_call_reader(EventList& events);

}  // namespace lockstep
