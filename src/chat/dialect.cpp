// Each format as what it changes in the one before it.

#include "chat/dialect.h"

#include <vector>

#include "chat/wording.h"

namespace lockstep {
namespace {

CallSyntax dsml_calls(const std::string& space, const std::string& outer) {
  const std::string open = "<" + std::string(kDsml) + space;
  const std::string close = "</" + std::string(kDsml) + space;
  return {.calls_begin = "\n\n" + open + outer + ">\n",
          .call_begin = open + "invoke name=\"",
          .before_arguments = "\">\n",
          .call_end = close + "invoke>\n",
          .calls_end = close + outer + ">",
          .parameter = ParameterSyntax{.begin = open + "parameter name=\"",
                                       .before_string = R"(" string="true">)",
                                       .before_json = R"(" string="false">)",
                                       .end = close + "parameter>\n"}};
}

Dialect v3() {
  Dialect format{.name = "deepseek-v3",
                 .start = "<｜begin▁of▁sentence｜>",
                 .user = {"<｜User｜>", ""},
                 .assistant = {"<｜Assistant｜>", "<｜end▁of▁sentence｜>"},
                 .gathers_system_messages = true,
                 .separates_empty_system = true};
  ToolStyle& tools = format.tools;
  tools.calls = {.calls_begin = "<｜tool▁calls▁begin｜>",
                 .call_begin = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
                 .before_arguments = "\n```json\n",
                 .call_end = "\n```<｜tool▁call▁end｜>",
                 .between_calls = "\n",
                 .calls_end = "<｜tool▁calls▁end｜>"};
  tools.list = v3_tool_list(tools.calls);
  tools.entry = {"\n", "\n"};
  tools.is_markdown = true;
  tools.results = {"<｜tool▁outputs▁begin｜>", "<｜tool▁outputs▁end｜>"};
  tools.result = {"<｜tool▁output▁begin｜>", "<｜tool▁output▁end｜>"};
  tools.between_results = "\n";
  tools.results_end_turn = false;
  return format;
}

Dialect v3_0324() {
  Dialect format = v3();
  format.name = "deepseek-v3-0324";
  format.answers_every_question = true;
  return format;
}

Dialect r1_january() {
  Dialect format = v3();
  format.name = "deepseek-r1-january";
  format.thinking = {.mode = Thinking::Always, .has_line_feeds = true, .cuts_content = true};
  return format;
}

Dialect r1() {
  Dialect format = r1_january();
  format.name = "deepseek-r1";
  format.thinking.when_on = "<think>\n";
  format.tools.between_results = "";
  return format;
}

Dialect r1_0528() {
  Dialect format = r1_january();
  format.name = "deepseek-r1-0528";
  format.answers_every_question = true;
  return format;
}

Dialect v31() {
  Dialect format = v3();
  format.name = "deepseek-v3.1";
  format.continues_lone_system = true;
  format.thinking = {.mode = Thinking::OffByDefault,
                     .when_on = "<think>",
                     .when_off = "</think>",
                     .without_reasoning = "</think>",
                     .cuts_content = true};
  ToolStyle& tools = format.tools;
  tools.calls.call_begin = "<｜tool▁call▁begin｜>";
  tools.calls.before_arguments = "<｜tool▁sep｜>";
  tools.calls.call_end = "<｜tool▁call▁end｜>";
  tools.calls.between_calls = "";
  tools.list = v3_tool_list(tools.calls);
  tools.results = {};
  tools.between_results = "";
  return format;
}

Dialect v32_exp() {
  Dialect format = v31();
  format.name = "deepseek-v3.2-exp";
  format.continues_lone_system = false;
  return format;
}

Dialect v32() {
  Dialect format = v31();
  format.name = "deepseek-v3.2";
  format.separates_empty_system = false;
  format.thinking.when_off = "<think></think>";
  format.thinking.kept = KeptReasoning::SinceLastQuestion;
  format.thinking.cuts_content = false;
  format.tools = {.entry = {"", "\n"},
                  .calls = dsml_calls("", "function_calls"),
                  .no_arguments = "",
                  .results = {"\n\n<function_results>", "\n</function_results>"},
                  .result = {"\n<result>", "</result>"},
                  .results_end_turn = false,
                  .before_think_tag = "\n\n"};
  format.tools.list = v32_tool_list(format.tools.calls);
  return format;
}

Dialect v4() {
  Dialect format = v32();
  format.name = "deepseek-v4";
  format.shows_response_schema = true;
  format.joins_user_turns = true;
  format.continues_lone_system = false;
  format.thinking.when_off = "</think>";
  format.thinking.kept = KeptReasoning::AllWithToolsOrResults;
  format.thinking.max_effort = kAbsoluteEffort;
  format.tools = {.entry = {"", "\n"},
                  .calls = dsml_calls("", "tool_calls"),
                  .no_arguments = "\n",
                  .results = format.user,
                  .result = {"<tool_result>", "</tool_result>"},
                  .between_results = "\n\n",
                  .orders_results = true};
  format.tools.list = v4_tool_list(format.tools.calls);
  return format;
}

Dialect v4_0731() {
  Dialect format = v4();
  format.name = "deepseek-v4-0731";
  format.thinking.high_effort = kAbsoluteEffort;
  format.thinking.max_effort = kBeyondMaximumEffort;
  return format;
}

Dialect v41() {
  Dialect format = v4();
  format.name = "deepseek-v4.1";
  format.system = {"<｜System｜>", ""};
  format.gathers_system_messages = false;
  format.separates_empty_system = true;
  format.continues_lone_system = true;
  format.thinking.mode = Thinking::OnByDefault;
  format.thinking.kept = KeptReasoning::AllWithTools;
  format.thinking.states_effort = true;
  format.tools.calls = dsml_calls(" ", "calls");
  format.tools.list = v4_tool_list(format.tools.calls);
  return format;
}

Enclosure wrapped_function() { return {R"({"type": "function", "function": )", "}\n"}; }

Dialect chatml() {
  const auto turn = [](const std::string& role) { return Enclosure{"<|im_start|>" + role, "<|im_end|>\n"}; };
  return {.name = "chatml",
          .system = turn("system\n"),
          .user = turn("user\n"),
          .assistant = turn("assistant\n"),
          .thinking = {.has_line_feeds = true},
          .tools = {.list = qwen_tool_list(),
                    .entry = wrapped_function(),
                    .calls = {.call_begin = "<tool_call>\n{\"name\": \"",
                              .before_arguments = R"(", "arguments": )",
                              .call_end = "}\n</tool_call>",
                              .between_calls = "\n"},
                    .between_content_and_calls = "\n",
                    .results = turn("user"),
                    .result = {"\n<tool_response>\n", "\n</tool_response>"}}};
}

Dialect qwen3() {
  Dialect format = chatml();
  format.name = "qwen3";
  format.thinking = {.mode = Thinking::OnByDefault,
                     .when_off = "<think>\n\n</think>\n\n",
                     .kept = KeptReasoning::SinceLastQuestion,
                     .has_line_feeds = true,
                     .cuts_content = true};
  return format;
}

Dialect qwen3_thinking() {
  Dialect format = qwen3();
  format.name = "qwen3-thinking";
  format.thinking.mode = Thinking::Always;
  format.thinking.when_on = "<think>\n";
  return format;
}

Dialect llama3() {
  const auto turn = [](const std::string& role) {
    return Enclosure{"<|start_header_id|>" + role + "<|end_header_id|>\n\n", "<|eot_id|>"};
  };
  return {.name = "llama3",
          .start = "<|begin_of_text|>",
          .system = turn("system"),
          .user = turn("user"),
          .assistant = turn("assistant"),
          .strips_messages = true,
          .thinking = {.has_line_feeds = true},
          .tools = {.list = llama_tool_list(),
                    .entry = wrapped_function(),
                    .calls = {.call_begin = R"({"name": ")",
                              .before_arguments = R"(", "parameters": )",
                              .call_end = "}",
                              .between_calls = "\n"},
                    .between_content_and_calls = "\n",
                    .result = turn("ipython")}};
}

}  // namespace

std::span<const Dialect> dialects() {
  static const std::vector<Dialect> kAll = {
      v3(),      v3_0324(), r1_january(), r1(),    r1_0528(),        v31(),   v32_exp(), v32(), v4(),
      v4_0731(), v41(),     chatml(),     qwen3(), qwen3_thinking(), llama3()};
  return kAll;
}

}  // namespace lockstep
