#pragma once

#include <span>
#include <string>
#include <string_view>

#include "chat/call_syntax.h"

namespace lockstep {

inline constexpr std::string_view kThinkBegin = "<think>";
inline constexpr std::string_view kThinkEnd = "</think>";
inline constexpr std::string_view kDsml = "｜DSML｜";

struct Enclosure {
  std::string begin;
  std::string end;
};

enum class Thinking { Never, Always, OffByDefault, OnByDefault };

// Which earlier answers are written with their reasoning. Each includes those before it.
enum class KeptReasoning {
  None,
  SinceLastQuestion,
  AllWithTools,           // when the request declares tools or asks to keep it
  AllWithToolsOrResults,  // and when the history holds a tool's result
};

struct ThinkingStyle {
  Thinking mode = Thinking::Never;
  std::string when_on;            // after the marker that opens the reply
  std::string when_off;           // the same without thinking
  std::string without_reasoning;  // after the marker of an earlier answer whose reasoning is left out
  KeptReasoning kept = KeptReasoning::None;
  bool has_line_feeds = false;  // around the reasoning, which are not part of it
  bool cuts_content = false;    // an earlier answer's content may begin with its reasoning, up to </think>
  // What opens a thinking prompt at these efforts.
  std::string high_effort;
  std::string max_effort;
  bool states_effort = false;  // as a number, in every thinking prompt
};

struct ToolStyle {
  Enclosure list;   // around the descriptions, after the system text
  Enclosure entry;  // around each
  bool is_markdown = false;
  CallSyntax calls;
  std::string between_content_and_calls;
  std::string no_arguments = "{}";
  Enclosure results;
  Enclosure result;
  std::string between_results;
  bool orders_results = false;
  bool results_end_turn = true;  // if not, the model carries on after them with no marker
  std::string before_think_tag;  // and reopens its reasoning only if there is this to put before the tag
};

// All that sets one chat format apart from the others.
struct Dialect {
  std::string name;
  std::string start;
  Enclosure system;
  Enclosure user;
  Enclosure assistant;
  bool gathers_system_messages = false;  // at the front
  bool separates_empty_system = false;   // from the tools, as if it had text
  bool shows_response_schema = false;
  bool joins_user_turns = false;        // adjacent questions and results
  bool answers_every_question = false;  // with the assistant's marker, even where no answer follows
  bool continues_lone_system = false;   // with no marker, when there are only system messages
  bool strips_messages = false;
  ThinkingStyle thinking;
  ToolStyle tools;
};

std::span<const Dialect> dialects();

}  // namespace lockstep
