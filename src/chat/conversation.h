#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lockstep {

// An API's "developer" is System.
enum class Role { System, User, Assistant, Tool };

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // a JSON object as text; empty for none

  bool operator==(const ToolCall&) const = default;
};

struct Message {
  Role role = Role::User;
  std::string content;               // join an API's parts with "\n\n"
  std::string reasoning;             // of an assistant
  std::vector<ToolCall> tool_calls;  // of an assistant
  std::string tool_call_id;          // of a tool's result, by which V4 and V4.1 put it in its call's place

  bool operator==(const Message&) const = default;
};

struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // a JSON schema as text, whose key order reaches the prompt; empty for none
};

// What a model is asked, in no model's format.
struct Conversation {
  std::vector<Message> messages;
  std::vector<Tool> tools;
  std::optional<bool> thinking;  // the model's own default if absent; ignored by a model without the switch
  // Empty, "minimal", "low", "medium", "high", "xhigh", "max", or "1" to "100". Only V4 and V4.1 heed it.
  std::string effort;
  std::string response_schema;  // JSON text, shown to the models that were trained to read it; empty for none
  bool keep_reasoning = false;  // of earlier turns too, where V4 and V4.1 would drop it
  // The last message is an assistant's unfinished one, and the reply goes on from its content, or from its reasoning
  // if it has only that.
  bool continue_last = false;
};

}  // namespace lockstep
