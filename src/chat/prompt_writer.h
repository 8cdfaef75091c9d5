#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "chat/chat_format.h"
#include "chat/conversation.h"
#include "chat/dialect.h"
#include "text/tokenizer.h"

namespace lockstep {

struct PromptText {
  std::vector<TextSpan> spans;  // only the format's own words are markup
  int64_t turns_bytes = 0;      // from the end of the system text and the tools to the end
  int64_t reply_bytes = 0;      // from the marker that opens the reply's turn to the end
  ReplyStart reply_start = ReplyStart::Undecided;
};

PromptText write_prompt(const Dialect& dialect, const Conversation& conversation, std::string_view default_system);

}  // namespace lockstep
