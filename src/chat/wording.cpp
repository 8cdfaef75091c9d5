#include "chat/wording.h"

#include "base/ascii.h"

namespace lockstep {
namespace {

std::string outer_tag(const CallSyntax& calls) { return std::string(stripped(calls.calls_begin)); }

std::string dsml_example(const CallSyntax& calls, const std::string& name) {
  const std::string parameter =
      calls.parameter->begin + R"($PARAMETER_NAME" string="true|false">$PARAMETER_VALUE)" + calls.parameter->end;
  return outer_tag(calls) + "\n" +                                                                  //
         calls.call_begin + name + calls.before_arguments + parameter + "...\n" + calls.call_end +  //
         calls.call_begin + name + "2" + calls.before_arguments + "...\n" + calls.call_end + calls.calls_end;
}

}  // namespace

// V3.1's wording. The models before it have none of their own, and get it with their syntax.
Enclosure v3_tool_list(const CallSyntax& calls) {
  return {"## Tools\nYou have access to the following tools:\n",
          "\nIMPORTANT: ALWAYS adhere to this exact format for tool use:\n" + calls.calls_begin + calls.call_begin +
              "tool_call_name" + calls.before_arguments + "tool_call_arguments" + calls.call_end +
              "{{additional_tool_calls}}" + calls.calls_end +
              "\n\nWhere:\n\n- `tool_call_name` must be an exact match to one of the available tools\n"
              "- `tool_call_arguments` must be valid JSON that strictly follows the tool's Parameters Schema\n"
              "- For multiple tool calls, " +
              (calls.between_calls.empty() ? "chain them directly without separators or spaces\n"
                                           : "put each on a new line\n")};
}

Enclosure v32_tool_list(const CallSyntax& calls) {
  return {
      "## Tools\n\nYou have access to a set of tools you can use to answer the user's question.\n"
      "You can invoke functions by writing a \"" +
          outer_tag(calls) + "\" block like the following as part of your reply to the user:\n" +
          dsml_example(calls, "$FUNCTION_NAME") +
          "\n\nString and scalar parameters should be specified as is without any escaping or quotes, while lists "
          "and objects should use JSON format. The \"string\" attribute should be set to \"true\" for string type "
          "parameters and \"false\" for other types (numbers, booleans, arrays, objects).\n\n"
          "If the thinking_mode is enabled, then after function results you should strongly consider outputting a "
          "thinking block. Here is an example:\n\n" +
          outer_tag(calls) + "\n...\n" + calls.calls_end +
          "\n\n<function_results>\n...\n</function_results>\n\n<think>...thinking about results</think>\n\n"
          "Here are the functions available in JSONSchema format:\n<functions>\n",
      "</functions>\n"};
}

Enclosure v4_tool_list(const CallSyntax& calls) {
  return {
      "## Tools\n\nYou have access to a set of tools to help answer the user's question. "
      "You can invoke tools by writing a \"" +
          outer_tag(calls) + "\" block like the following:\n\n" + dsml_example(calls, "$TOOL_NAME") +
          "\n\nString parameters should be specified as is and set `string=\"true\"`. For all other types "
          "(numbers, booleans, arrays, objects), pass the value in JSON format and set `string=\"false\"`.\n\n"
          "If thinking_mode is enabled (triggered by <think>), you MUST output your complete reasoning inside "
          "<think>...</think> BEFORE any tool calls or final response.\n\n"
          "Otherwise, output directly after </think> with tool calls or final response.\n\n"
          "### Available Tool Schemas\n\n",
      "\nYou MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.\n"};
}

Enclosure qwen_tool_list() {
  return {
      "# Tools\n\nYou may call one or more functions to assist with the user query.\n\n"
      "You are provided with function signatures within <tools></tools> XML tags:\n<tools>\n",
      "</tools>\n\nFor each function call, return a json object with function name and arguments within "
      "<tool_call></tool_call> XML tags:\n<tool_call>\n"
      "{\"name\": <function-name>, \"arguments\": <args-json-object>}\n</tool_call>"};
}

Enclosure llama_tool_list() {
  return {
      "You have access to the following functions. To call a function, please respond with JSON for a function "
      "call. Respond in the format {\"name\": function name, \"parameters\": dictionary of argument name and its "
      "value}. Do not use variables.\n\n",
      ""};
}

const std::string_view kAbsoluteEffort =
    "Reasoning Effort: Absolute maximum with no shortcuts permitted.\n"
    "You MUST be very thorough in your thinking and comprehensively decompose the problem to resolve the root cause, "
    "rigorously stress-testing your logic against all potential paths, edge cases, and adversarial scenarios.\n"
    "Explicitly write out your entire deliberation process, documenting every intermediate step, considered "
    "alternative, and rejected hypothesis to ensure absolutely no assumption is left unchecked.\n\n";

const std::string_view kBeyondMaximumEffort =
    "Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.\n"
    "You MUST reason with the utmost depth and rigor, leaving absolutely nothing to chance: exhaustively decompose the "
    "problem into its most fundamental components, trace every causal chain to its root, and resolve the underlying "
    "cause rather than any surface symptom.\n"
    "Do not stop reasoning until you have independently verified the solution from multiple angles and are certain "
    "that no assumption remains unchecked and no error remains undiscovered.\n\n";

const std::string_view kResponseSchemaHeading =
    "## Response Format:\n\nYou MUST strictly adhere to the following schema to reply:\n";

std::string effort_statement(int effort) {
  return "Reasoning Effort: " + std::to_string(effort) +
         " (range 1-100, the higher the value, the more thorough the reasoning)\n\n";
}

}  // namespace lockstep
