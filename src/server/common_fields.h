#pragma once

// The fields of a request that several APIs spell alike.

#include "server/json.h"
#include "server/task.h"

namespace lockstep::api {

// Sampling, stop strings, `stream`, and llama-server's additions, which every API takes.
Task read_task(const Field& body, const Service& service);
// The same, with the server's defaults for thinking and an empty conversation.
Task read_chat_task(const Field& body, const Service& service);

// A string, token ids, or a list of both. BOS is added before a string at the start.
std::vector<Token> read_prompt(const Field& prompt, const Service& service);
std::vector<Token> read_tokens(const Field& list, const Tokenizer& tokenizer);

// Adds a paragraph.
void append_text(std::string& text, std::string_view more);
// A part that is not text is an Error, or if it comes from a tool, a note for the model.
std::string read_part(const Field& part, bool is_from_tool);
// A string or a list of text parts.
std::string read_content(const Field& content, Role role);
Role read_role(const Field& role);
void read_effort(const Field& effort, Conversation& conversation);

// OpenAI's, with the details of a function or schema either in the object itself or under the name of its type.
void read_response_format(const Field& format, Task& task);
void read_tool_choice(const Field& body, Task& task);
void add_tool(const Field& function, const Field& parameters, Task& task, const std::string& name_prefix = "");
// JSON in a string, or an object.
std::string read_arguments(const Field& arguments);

}  // namespace lockstep::api
