#pragma once

// The fixed sentences that models were trained to find in their prompts. They must not be reworded.

#include <string>
#include <string_view>

#include "chat/call_syntax.h"
#include "chat/dialect.h"

namespace lockstep {

Enclosure v3_tool_list(const CallSyntax& calls);
Enclosure v32_tool_list(const CallSyntax& calls);
Enclosure v4_tool_list(const CallSyntax& calls);
Enclosure qwen_tool_list();
Enclosure llama_tool_list();

extern const std::string_view kAbsoluteEffort;
extern const std::string_view kBeyondMaximumEffort;
extern const std::string_view kResponseSchemaHeading;
std::string effort_statement(int effort);

}  // namespace lockstep
