#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/call_reader.h"
#include "chat/chat_format.h"
#include "chat/dialect.h"
#include "text/utf8_stream.h"

namespace lockstep {

// Cuts a reply's bytes into markers and text, keeps the reasoning, and hands the rest to the format's CallReader.
class OutputParser::Reader {
 public:
  Reader(const Dialect& dialect, const ChatPrompt& prompt);

  std::vector<OutputEvent> read(std::string_view bytes, bool is_last);

 private:
  // Each takes what it can from the front of the bytes, and returns false if it has to wait for more.
  bool read_opening(std::string_view& bytes, bool is_last);
  bool read_marker_or_text(std::string_view& bytes, bool is_last);
  void on_text(std::string_view text);

  bool has_line_feeds_;
  EventList events_;
  std::unique_ptr<CallReader> calls_;
  std::vector<std::string> reasoning_ends_;

  ReplyStart place_;
  size_t opening_space_ = 0;  // bytes of it at the front of held_, while the place is undecided
  bool skips_line_feeds_ = false;
  std::string held_;  // what may yet become a marker
  Utf8Stream utf8_;
};

}  // namespace lockstep
