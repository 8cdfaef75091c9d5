#pragma once

#include <ostream>
#include <string_view>
#include <vector>

#include "chat/chat_format.h"
#include "text/small_vocabulary.h"

namespace lockstep {

inline std::ostream& operator<<(std::ostream& out, const Message& message) {
  out << "reasoning [" << message.reasoning << "] content [" << message.content << "]";
  for (const ToolCall& call : message.tool_calls) out << " call [" << call.name << "] [" << call.arguments << "]";
  return out;
}

}  // namespace lockstep

namespace lockstep::test {

// Bytes, and every format's markers with the types that real files give them.
inline Metadata marker_vocabulary() {
  SmallVocabulary vocabulary = SmallVocabulary::byte_level();
  for (const char* marker :
       {"<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>", "<｜tool▁calls▁begin｜>",
        "<｜tool▁calls▁end｜>", "<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>", "<｜tool▁sep｜>",
        "<｜tool▁output▁end｜>", "<|im_start|>", "<|im_end|>", "<|begin_of_text|>", "<|start_header_id|>",
        "<|end_header_id|>", "<|eot_id|>"}) {
    vocabulary.add(marker, TokenType::Control);
  }
  for (const char* marker : {"<think>", "</think>", "｜DSML｜", "<tool_call>", "</tool_call>"}) {
    vocabulary.add(marker, TokenType::UserDefined);
  }
  vocabulary.merge("Ċ", "Ċ");
  return vocabulary.metadata();
}

inline const Tokenizer& marker_tokenizer() {
  static const Tokenizer kTokenizer(marker_vocabulary());
  return kTokenizer;
}

inline ChatFormat format_called(std::string_view name) { return *ChatFormat::choose({}, marker_tokenizer(), name); }

inline std::string prompt_text(std::string_view format, const Conversation& conversation) {
  return marker_tokenizer().decode(format_called(format).encode(conversation).tokens);
}

inline std::vector<OutputEvent> events_of(OutputParser parser, const std::vector<std::string_view>& pieces) {
  std::vector<OutputEvent> events;
  for (const std::string_view piece : pieces) {
    for (OutputEvent& event : parser.push(piece)) events.push_back(std::move(event));
  }
  for (OutputEvent& event : parser.finish()) events.push_back(std::move(event));
  return events;
}

inline Message message_of(const std::vector<OutputEvent>& events) {
  Message message{.role = Role::Assistant};
  for (const OutputEvent& event : events) append_event(message, event);
  return message;
}

inline Message parsed(std::string_view format, std::string_view reply, ReplyStart start = ReplyStart::Undecided) {
  return message_of(events_of(format_called(format).parser({.reply_start = start, .has_tools = true}), {reply}));
}

}  // namespace lockstep::test
