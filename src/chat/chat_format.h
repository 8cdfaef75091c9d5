#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/numbers.h"
#include "chat/call_syntax.h"
#include "chat/conversation.h"
#include "chat/output_parser.h"
#include "format/metadata.h"
#include "text/tokenizer.h"

namespace lockstep {

struct Dialect;

// Where the first token of a reply falls.
enum class ReplyStart {
  Undecided,  // the model may open its reasoning with <think> itself
  Reasoning,  // inside an open <think>, which the model ends with </think>
  Content,
};

struct ChatPrompt {
  std::vector<Token> tokens;
  // How many of them are the system text and the tools, which other conversations are likely to begin with.
  int64_t opening_length = 0;
  // The index of the token that opens the reply's turn. The next request of the conversation begins with the tokens
  // before it even if it drops this reply's reasoning, so that is the length to snapshot.
  int64_t assistant_marker = 0;
  ReplyStart reply_start = ReplyStart::Content;
  bool has_tools = false;
};

// A model's way of writing conversations. It is cheap to copy, and any number of threads may use one at once.
class ChatFormat {
 public:
  // The format called `name`, which is an Error if there is none. Markers that the vocabulary lacks are then spelt out,
  // with a note. With no name, the format that the file calls for, or nothing if that is not one of ours.
  static std::optional<ChatFormat> choose(const Metadata& metadata, const Tokenizer& tokenizer,
                                          std::string_view name = {});
  static std::vector<std::string> names();

  std::string_view name() const;
  const CallSyntax& call_syntax() const;
  // Tokens with which the model would go on to make up a tool's result. They end a reply.
  std::vector<Token> stop_tokens() const;
  bool moves_system_messages() const;  // from within a conversation to its front

  // The prompt for the next reply, from the conversation alone. Whatever the conversation holds is text, even where it
  // spells a marker. A conversation that cannot be written is an Error.
  ChatPrompt encode(const Conversation& conversation) const;
  // For the reply to that prompt. Text that is forced after the prompt must be pushed like the model's own.
  OutputParser parser(const ChatPrompt& prompt) const;

 private:
  ChatFormat(const Dialect& dialect, Tokenizer tokenizer, std::string default_system);

  const Dialect* dialect_;
  Tokenizer tokenizer_;
  std::string default_system_;  // what the file's template says when the conversation has no system message
};

}  // namespace lockstep
