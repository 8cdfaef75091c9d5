#pragma once

#include <filesystem>
#include <vector>

#include "chat/conversation.h"

namespace lockstep {

// A terminal's conversation, which has no tools, as JSON.
std::vector<Message> load_conversation(const std::filesystem::path& path);
// Replaces the file in one step, and only if it is empty or a conversation too.
void save_conversation(const std::filesystem::path& path, const std::vector<Message>& messages);

}  // namespace lockstep
