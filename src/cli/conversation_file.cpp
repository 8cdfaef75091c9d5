#include "cli/conversation_file.h"

#include <algorithm>
#include <array>

#include "base/file_io.h"
#include "format/json_text.h"

namespace lockstep {
namespace {

constexpr std::string_view kConversationKey = "lockstep_conversation";
constexpr int kConversationVersion = 1;
constexpr uintmax_t kLargestConversation = 256 << 20;
constexpr std::array<std::string_view, 3> kRoleNames = {"system", "user", "assistant"};  // in the order of Role

}  // namespace

std::vector<Message> load_conversation(const std::filesystem::path& path) {
  if (is_regular_file(path) && file_size(path) > kLargestConversation) {
    fail("{} is not a conversation: it is larger than {} MiB", path.string(), kLargestConversation >> 20);
  }
  return with_json(read_file(path), path.string(), [&](const nlohmann::json& file) {
    const nlohmann::json& version = member(file, kConversationKey);
    if (version.is_null()) fail("{} is not a conversation that lockstep chat saved", path.string());
    if (version != kConversationVersion) {
      fail("{} has version {} of the format, and this program reads {}; use the one that saved it", path.string(),
           version.dump(), kConversationVersion);
    }
    std::vector<Message> messages;
    for (const nlohmann::json& item : file.at("messages").get_ref<const nlohmann::json::array_t&>()) {
      const std::string name = item.at("role");
      const auto role = std::ranges::find(kRoleNames, name);
      if (role == kRoleNames.end()) fail("{} has the role '{}'; use system, user or assistant", path.string(), name);
      messages.push_back(
          {static_cast<Role>(role - kRoleNames.begin()), item.at("content"), item.value("reasoning", "")});
    }
    return messages;
  });
}

void save_conversation(const std::filesystem::path& path, const std::vector<Message>& messages) {
  try {
    if (is_regular_file(path) && file_size(path) > 0) load_conversation(path);
  } catch (const Error&) {
    fail("{} holds something other than a conversation; choose another name", path.string());
  }
  nlohmann::json items = nlohmann::json::array();
  for (const Message& message : messages) {
    items.push_back({{"role", kRoleNames.at(static_cast<size_t>(message.role))}, {"content", message.content}});
    if (!message.reasoning.empty()) items.back()["reasoning"] = message.reasoning;
  }
  const nlohmann::json json = {{kConversationKey, kConversationVersion}, {"messages", items}};
  const std::string text = json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

}  // namespace lockstep
