#include "chat/chat_format.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "chat/detection.h"
#include "chat/dialect.h"
#include "chat/prompt_writer.h"
#include "chat/reply_reader.h"

namespace lockstep {

ChatFormat::ChatFormat(const Dialect& dialect, Tokenizer tokenizer, std::string default_system)
    : dialect_(&dialect), tokenizer_(std::move(tokenizer)), default_system_(std::move(default_system)) {}

std::optional<ChatFormat> ChatFormat::choose(const Metadata& metadata, const Tokenizer& tokenizer,
                                             std::string_view name) {
  if (name.empty()) name = detect_chat_format(metadata, tokenizer);
  if (name.empty()) return std::nullopt;
  const auto dialect = std::ranges::find(dialects(), name, &Dialect::name);
  if (dialect == dialects().end()) {
    fail("there is no chat format called '{}'; choose one of {}", name, fmt::join(names(), ", "));
  }
  const std::string& opening = dialect->assistant.begin;
  if (const std::string marker = opening.substr(0, opening.find('>') + 1); !tokenizer.find(marker)) {
    log_line("note: this model has no token {}, so it was not trained on the chat format {}", marker, name);
  }
  return ChatFormat(*dialect, tokenizer, default_system_text(metadata));
}

std::vector<std::string> ChatFormat::names() {
  std::vector<std::string> names;
  for (const Dialect& dialect : dialects()) names.push_back(dialect.name);
  return names;
}

std::string_view ChatFormat::name() const { return dialect_->name; }

const CallSyntax& ChatFormat::call_syntax() const { return dialect_->tools.calls; }

std::vector<Token> ChatFormat::stop_tokens() const {
  const ToolStyle& tools = dialect_->tools;
  std::vector<Token> tokens;
  for (const std::string& marker : {tools.results.begin, tools.result.begin}) {
    if (const auto token = tokenizer_.find(marker); token && !tools.results_end_turn) tokens.push_back(*token);
  }
  return tokens;
}

bool ChatFormat::moves_system_messages() const { return dialect_->gathers_system_messages; }

ChatPrompt ChatFormat::encode(const Conversation& conversation) const {
  const PromptText text = write_prompt(*dialect_, conversation, default_system_);
  ChatPrompt prompt{.tokens = tokenizer_.encode_spans(text.spans),
                    .reply_start = text.reply_start,
                    .has_tools = !conversation.tools.empty()};
  const auto tokens_before_last = [&](int64_t bytes) {
    int64_t count = std::ssize(prompt.tokens);
    while (bytes > 0 && count > 0) bytes -= std::ssize(tokenizer_.piece(prompt.tokens[--count]));
    return count;
  };
  prompt.opening_length = tokens_before_last(text.turns_bytes);
  // Where the model carries on after a tool's result with no marker of its own, the last token stands for one.
  prompt.assistant_marker = tokens_before_last(std::max<int64_t>(text.reply_bytes, 1));
  return prompt;
}

OutputParser ChatFormat::parser(const ChatPrompt& prompt) const {
  return OutputParser(std::make_unique<OutputParser::Reader>(*dialect_, prompt));
}

}  // namespace lockstep
