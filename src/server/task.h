#pragma once

#include <optional>
#include <set>
#include <string>

#include "server/service.h"

namespace lockstep::api {

enum class ToolChoice { Auto, None, Required };

// A request for one reply, in no API's words.
struct Task {
  GenerationRequest generation;              // without a mask, and without a prompt if there is a conversation
  std::optional<Conversation> conversation;  // absent for plain completion
  std::string schema;                        // JSON text that the reply must satisfy; empty for none
  ToolChoice tool_choice = ToolChoice::Auto;
  std::string required_tool;            // empty for any
  std::set<std::string> allowed_tools;  // empty for all; the others stay in the prompt
  std::set<std::string> strict_tools;
  std::set<std::string> deferred_tools;  // which may be called, but are left out of the prompt's opening
  bool parallel_calls = true;
  bool pins_system_messages = false;  // to their places, whatever the chat format would do
  bool stream = false;
};

struct PreparedTask {
  GenerationRequest generation;
  std::optional<OutputParser> parser;   // absent if all of the reply is content
  std::set<std::string> allowed_tools;  // a model can get past the mask by spelling the markup in other tokens
};

// Writes the prompt and makes the mask. Whatever is wrong with the task is an Error.
PreparedTask prepare(Task task, const Service& service);

}  // namespace lockstep::api
