#pragma once

#include <string_view>

#include "chat/output_parser.h"
#include "serving/generation.h"

namespace lockstep {

// Shows one reply as it comes. On a terminal the reasoning is dimmed. Otherwise it goes to standard error, so that
// standard output holds the answers alone.
class ReplyDisplay {
 public:
  ReplyDisplay();

  void show(const PromptProgress& progress);
  void show(const OutputEvent& event);
  // Ends the reply's last line, and adds a remark on standard error.
  void finish(std::string_view remark);

 private:
  void write(std::string_view text) const;
  void end_line();
  void clear_progress();

  bool on_terminal_;
  bool remarks_on_terminal_;
  bool shows_progress_ = false;
  bool in_reasoning_ = false;
  bool line_is_open_ = false;
};

}  // namespace lockstep
