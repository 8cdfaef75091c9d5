#pragma once

#include <optional>
#include <string>

namespace lockstep {

// One argument in DSML: begin NAME before_string RAW-TEXT end, or begin NAME before_json JSON end.
struct ParameterSyntax {
  std::string begin;
  std::string before_string;
  std::string before_json;
  std::string end;
};

// How a model writes tool calls, exactly, white space included:
//   calls_begin CALL (between_calls CALL)* calls_end, and then a token that ends generation
//   CALL = call_begin NAME before_arguments ARGUMENTS call_end
// The strings hold the text of control tokens, so tokenize them with `parse_control`.
struct CallSyntax {
  std::string calls_begin;
  std::string call_begin;
  std::string before_arguments;
  std::string call_end;
  std::string between_calls;
  std::string calls_end;
  // With this, ARGUMENTS is any number of DSML parameters end to end; without, one JSON object.
  std::optional<ParameterSyntax> parameter;
};

}  // namespace lockstep
