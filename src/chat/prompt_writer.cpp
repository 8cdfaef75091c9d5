#include "chat/prompt_writer.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "base/ascii.h"
#include "base/error.h"
#include "chat/prompt_json.h"
#include "chat/wording.h"

namespace lockstep {
namespace {

constexpr int kHighEffort = 75;
constexpr int kMaxEffort = 100;

std::optional<int> effort_of(std::string_view text) {
  constexpr std::pair<std::string_view, int> kLevels[] = {
      {"minimal", 50}, {"low", 50}, {"medium", 62}, {"high", kHighEffort}, {"xhigh", kHighEffort}, {"max", kMaxEffort}};
  if (text.empty()) return std::nullopt;
  for (const auto& [name, effort] : kLevels) {
    if (name == text) return effort;
  }
  int effort = 0;
  if (std::from_chars(text.begin(), text.end(), effort).ptr != text.end() || effort < 1 || effort > kMaxEffort) {
    fail("the reasoning effort is '{:.40}'; give minimal, low, medium, high, xhigh, max or a number from 1 to 100",
         text);
  }
  return effort;
}

bool thinks(Thinking mode, std::optional<bool> wish) {
  if (mode == Thinking::Never || mode == Thinking::Always) return mode == Thinking::Always;
  return wish.value_or(mode == Thinking::OnByDefault);
}

// Results carry no ids in a prompt, so only their order ties them to their calls.
void order_results(std::vector<const Message*>& messages) {
  for (auto caller = messages.begin(); caller != messages.end(); ++caller) {
    const std::vector<ToolCall>& calls = (*caller)->tool_calls;
    if ((*caller)->role != Role::Assistant || calls.size() < 2) continue;
    std::unordered_map<std::string_view, size_t> places;
    for (size_t i = 0; i < calls.size(); ++i) places.emplace(calls[i].id, i);
    const auto end =
        std::find_if(caller + 1, messages.end(), [](const Message* next) { return next->role != Role::Tool; });
    std::ranges::stable_sort(caller + 1, end, {}, [&](const Message* result) {
      const auto found = places.find(result->tool_call_id);
      return found == places.end() ? calls.size() : found->second;
    });
  }
}

class PromptWriter {
 public:
  PromptWriter(const Dialect& dialect, const Conversation& conversation)
      : dialect_(dialect),
        conversation_(conversation),
        thinking_(thinks(dialect.thinking.mode, conversation.thinking)) {
    for (const Message& message : conversation.messages) {
      const bool is_first = system_.empty() && turns_.empty();
      (message.role == Role::System && (is_first || dialect.gathers_system_messages) ? system_ : turns_)
          .push_back(&message);
    }
    if (conversation.continue_last) {
      unfinished_ = turns_.back();
      turns_.pop_back();
    }
    if (dialect.tools.orders_results) order_results(turns_);
  }

  PromptText write(std::string_view default_system) && {
    markup(dialect_.start);
    write_opening(default_system);
    const int64_t opening_bytes = bytes_;
    const int64_t first_with_reasoning = first_turn_with_reasoning();
    for (int64_t i = 0; i < std::ssize(turns_); ++i) {
      switch (turns_[i]->role) {
        case Role::System:
          enclosed(dialect_.system, content_of(*turns_[i]));
          break;
        case Role::User:
          write_question(i);
          break;
        case Role::Tool:
          write_result(i);
          break;
        case Role::Assistant:
          write_answer(i, i >= first_with_reasoning);
          break;
      }
    }
    if (!turns_.empty() || unfinished_ != nullptr || !dialect_.continues_lone_system) open_reply();
    prompt_.turns_bytes = bytes_ - opening_bytes;
    return std::move(prompt_);
  }

 private:
  void add(std::string_view piece, bool is_markup) {
    if (prompt_.spans.empty() || prompt_.spans.back().is_markup != is_markup) prompt_.spans.push_back({"", is_markup});
    prompt_.spans.back().text += piece;
    bytes_ += std::ssize(piece);
  }
  void markup(std::string_view piece) { add(piece, true); }
  void text(std::string_view piece) { add(piece, false); }
  void enclosed(const Enclosure& enclosure, std::string_view piece) {
    markup(enclosure.begin);
    text(piece);
    markup(enclosure.end);
  }

  bool is(int64_t turn, Role role) const {
    return turn >= 0 && turn < std::ssize(turns_) && turns_[turn]->role == role;
  }
  bool joins_previous(int64_t turn) const {
    return dialect_.joins_user_turns && (is(turn - 1, Role::User) || is(turn - 1, Role::Tool));
  }
  std::string_view content_of(const Message& message) const {
    return dialect_.strips_messages ? stripped(message.content) : message.content;
  }

  int64_t first_turn_with_reasoning() const {
    const KeptReasoning kept = dialect_.thinking.kept;
    if (kept == KeptReasoning::None) return std::ssize(turns_);
    const bool has_results = std::ranges::contains(turns_, Role::Tool, &Message::role);
    if (kept >= KeptReasoning::AllWithTools && (conversation_.keep_reasoning || !conversation_.tools.empty())) return 0;
    if (kept >= KeptReasoning::AllWithToolsOrResults && has_results) return 0;
    int64_t turn = std::ssize(turns_);
    while (is(turn - 1, Role::Assistant) || is(turn - 1, Role::Tool)) --turn;
    return turn;
  }

  std::string effort_text() const {
    const ThinkingStyle& style = dialect_.thinking;
    const std::optional<int> effort = effort_of(conversation_.effort);
    if (!thinking_) return "";
    if (style.states_effort) return effort_statement(effort.value_or(kHighEffort));
    return effort == kMaxEffort ? style.max_effort : effort >= kHighEffort ? style.high_effort : "";
  }

  // The effort, the system text, the tools and the response schema, as one system turn.
  void write_opening(std::string_view default_system) {
    const std::string effort = effort_text();
    const bool has_schema = dialect_.shows_response_schema && !conversation_.response_schema.empty();
    if (system_.empty() && default_system.empty() && effort.empty() && conversation_.tools.empty() && !has_schema)
      return;
    markup(dialect_.system.begin + effort);
    const int64_t text_start = bytes_;
    const auto separate = [&] { markup(bytes_ > text_start || dialect_.separates_empty_system ? "\n\n" : ""); };
    if (system_.empty()) text(default_system);
    for (const Message* message : system_) {
      if (message != system_.front()) markup("\n\n");
      text(content_of(*message));
    }
    if (!conversation_.tools.empty()) {
      separate();
      markup(dialect_.tools.list.begin);
      for (const Tool& tool : conversation_.tools) enclosed(dialect_.tools.entry, description_of(tool));
      markup(dialect_.tools.list.end);
    }
    if (has_schema) {
      separate();
      markup(kResponseSchemaHeading);
      text(prompt_json(conversation_.response_schema, "the response schema"));
    }
    markup(dialect_.system.end);
  }

  std::string description_of(const Tool& tool) const {
    if (tool.name.empty()) fail("a tool has no name; give each tool one");
    if (!dialect_.tools.is_markdown) return tool_json(tool);
    return "### " + tool.name + "\nDescription: " + tool.description + "\n\nParameters: " + parameters_json(tool);
  }

  void write_question(int64_t turn) {
    markup(joins_previous(turn) ? "\n\n" : dialect_.user.begin);
    text(content_of(*turns_[turn]));
    markup(dialect_.user.end);
    if (dialect_.answers_every_question && is(turn + 1, Role::User)) markup(dialect_.assistant.begin);
  }

  void write_result(int64_t turn) {
    const ToolStyle& tools = dialect_.tools;
    markup(is(turn - 1, Role::Tool) || joins_previous(turn) ? tools.between_results : tools.results.begin);
    enclosed(tools.result, turns_[turn]->content);
    if (!is(turn + 1, Role::Tool)) markup(tools.results.end);
  }

  // Returns whether a think tag belongs after what it wrote.
  bool open_turn(int64_t turn) {
    const ToolStyle& tools = dialect_.tools;
    const bool carries_on = is(turn - 1, Role::Tool) && !tools.results_end_turn;
    if (carries_on) markup(tools.before_think_tag);
    turn_start_ = bytes_;
    if (!carries_on) markup(dialect_.assistant.begin);
    return !carries_on || !tools.before_think_tag.empty();
  }

  // DeepSeek's later models have a block exactly when they think; the others have one when there is something in it.
  bool has_block(std::string_view reasoning) const {
    return dialect_.thinking.has_line_feeds ? !reasoning.empty() : thinking_;
  }

  void begin_reasoning() {
    markup(kThinkBegin);
    if (dialect_.thinking.has_line_feeds) markup("\n");
  }

  void write_reasoning(std::string_view reasoning) {
    const bool has_line_feeds = dialect_.thinking.has_line_feeds;
    begin_reasoning();
    text(has_line_feeds ? stripped(reasoning, "\n") : reasoning);
    markup(has_line_feeds ? "\n</think>\n\n" : kThinkEnd);
  }

  void write_answer(int64_t turn, bool keeps_reasoning) {
    const Message& message = *turns_[turn];
    const ThinkingStyle& style = dialect_.thinking;
    std::string_view reasoning = message.reasoning;
    std::string_view content = content_of(message);
    if (const size_t end = content.find(kThinkEnd); style.cuts_content && reasoning.empty() && end != content.npos) {
      reasoning = without_leading(content.substr(0, end));
      if (reasoning.starts_with(kThinkBegin)) reasoning.remove_prefix(kThinkBegin.size());
      content.remove_prefix(end + kThinkEnd.size());
      // A format that can write the block again supplies the line feeds after it.
      if (style.kept != KeptReasoning::None) content = without_leading(content, "\n");
    }
    if (open_turn(turn)) {
      if (keeps_reasoning && has_block(reasoning)) {
        write_reasoning(reasoning);
      } else {
        markup(style.without_reasoning);
      }
    }
    text(content);
    if (!message.tool_calls.empty()) {
      if (!content.empty()) markup(dialect_.tools.between_content_and_calls);
      write_calls(message.tool_calls);
    }
    markup(dialect_.assistant.end);
  }

  void write_calls(const std::vector<ToolCall>& calls) {
    const CallSyntax& syntax = dialect_.tools.calls;
    for (const ToolCall& call : calls) {
      markup(&call == calls.data() ? syntax.calls_begin : syntax.between_calls);
      enclosed({syntax.call_begin, syntax.before_arguments}, call.name);
      const int64_t arguments_start = bytes_;
      if (syntax.parameter) {
        const ParameterSyntax& parameter = *syntax.parameter;
        for (const auto& [name, value, is_string] : call_arguments(call.arguments)) {
          enclosed({parameter.begin, is_string ? parameter.before_string : parameter.before_json}, name);
          enclosed({"", parameter.end}, value);
        }
      } else {
        text(call.arguments);
      }
      if (bytes_ == arguments_start) markup(dialect_.tools.no_arguments);
      markup(syntax.call_end);
    }
    markup(syntax.calls_end);
  }

  void open_reply() {
    const ThinkingStyle& style = dialect_.thinking;
    const bool has_tag = open_turn(std::ssize(turns_));
    if (unfinished_ != nullptr && !unfinished_->content.empty()) {
      if (!unfinished_->reasoning.empty() || (has_tag && has_block(""))) {
        write_reasoning(unfinished_->reasoning);
      } else if (has_tag) {
        markup(style.when_off);
      }
      text(unfinished_->content);
      prompt_.reply_start = ReplyStart::Content;
    } else if (unfinished_ != nullptr && !unfinished_->reasoning.empty()) {
      begin_reasoning();
      text(unfinished_->reasoning);
      prompt_.reply_start = ReplyStart::Reasoning;
    } else if (const std::string& tag = thinking_ ? style.when_on : style.when_off; has_tag && !tag.empty()) {
      markup(tag);
      prompt_.reply_start = thinking_ ? ReplyStart::Reasoning : ReplyStart::Content;
    }
    prompt_.reply_bytes = bytes_ - turn_start_;
  }

  const Dialect& dialect_;
  const Conversation& conversation_;
  bool thinking_;
  std::vector<const Message*> system_;  // those that open the prompt
  std::vector<const Message*> turns_;   // all other finished messages
  const Message* unfinished_ = nullptr;
  PromptText prompt_;
  int64_t bytes_ = 0;
  int64_t turn_start_ = 0;  // of the assistant's latest turn, in bytes
};

}  // namespace

PromptText write_prompt(const Dialect& dialect, const Conversation& conversation, std::string_view default_system) {
  if (conversation.messages.empty()) fail("the conversation has no messages; give at least one");
  const Message& last = conversation.messages.back();
  if (conversation.continue_last && (last.role != Role::Assistant || !last.tool_calls.empty())) {
    fail("only an assistant's message without tool calls can be continued, and the last message is not one");
  }
  return PromptWriter(dialect, conversation).write(default_system);
}

}  // namespace lockstep
