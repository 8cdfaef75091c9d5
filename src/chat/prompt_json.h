#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"

namespace lockstep {

// JSON text in the style that models were trained on: keys in their order, ", " and ": ", no needless escapes. Anything
// but JSON is an Error that names `source`.
std::string prompt_json(std::string_view json, std::string_view source);

// A tool's schema in that style, and the whole of its definition.
std::string parameters_json(const Tool& tool);
std::string tool_json(const Tool& tool);

// A call's arguments in that style if a client's JSON library has evidently written them, without spaces or with
// "\u" escapes. Any other text is more likely the model's own, and stays as it is.
std::string arguments_as_written(std::string_view json);

// What stands between the quotes of a JSON string.
std::string json_escaped(std::string_view text);

bool is_json(std::string_view text);

struct CallArgument {
  std::string name;
  std::string value;  // a string's own text, or JSON for anything else
  bool is_string;
};

// The members of a JSON object. Any other text, such as arguments that were cut off, is one string called "arguments".
std::vector<CallArgument> call_arguments(std::string_view json);

// The call in an object with a "name" and perhaps "arguments" or "parameters", in any order, and nothing else.
std::optional<ToolCall> call_in_json(std::string_view json);

}  // namespace lockstep
