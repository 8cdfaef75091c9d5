#pragma once

#include <string>
#include <string_view>

#include "format/metadata.h"
#include "text/tokenizer.h"

namespace lockstep {

// The name of the format that a file's template, vocabulary and architecture point to, or an empty one.
std::string_view detect_chat_format(const Metadata& metadata, const Tokenizer& tokenizer);

// The system text that a ChatML template supplies when a conversation has none, or an empty one.
std::string default_system_text(const Metadata& metadata);

}  // namespace lockstep
