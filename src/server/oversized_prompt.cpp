#include "server/oversized_prompt.h"

#include <algorithm>
#include <array>

#include "base/ascii.h"
#include "chat/dialect.h"

namespace lockstep::api {
namespace {

constexpr size_t kMostBytesCountedExactly = 1 << 20;

// A byte is at least 1/n of a token, if the longest piece that holds it has n bytes.
int64_t least_tokens(std::span<const std::string_view> texts, const Tokenizer& tokenizer) {
  std::array<int64_t, 256> longest{};
  for (Token token = 0; token < tokenizer.size(); ++token) {
    const std::string_view piece = tokenizer.piece(token);
    for (const uint8_t byte : piece) longest[byte] = std::max(longest[byte], std::ssize(piece));
  }
  // SentencePiece reads these three as one space.
  for (const uint8_t byte : std::string_view("▁")) longest[byte] = 3 * std::max(longest[byte], longest[' ']);

  std::array<int64_t, 256> counts{};
  for (const std::string_view text : texts) {
    for (const uint8_t byte : text) ++counts[byte];
  }
  int64_t tokens = 0;
  for (size_t byte = 0; byte < counts.size(); ++byte) tokens += longest[byte] > 0 ? counts[byte] / longest[byte] : 0;
  return tokens;
}

}  // namespace

std::optional<int64_t> oversize_of(std::span<const std::string_view> texts, const Service& service) {
  size_t bytes = 0;
  for (const std::string_view text : texts) bytes += text.size();
  if (bytes <= kMostBytesCountedExactly) return std::nullopt;
  const int64_t tokens = least_tokens(texts, service.tokenizer);
  return tokens > service.model.context_tokens ? std::optional(tokens) : std::nullopt;
}

// Only what every format writes counts: some strip the messages, and some drop reasoning.
std::optional<int64_t> oversize_of(const Conversation& conversation, const Service& service) {
  std::vector<std::string_view> texts;
  for (const Message& message : conversation.messages) {
    if (message.role != Role::Assistant || !message.content.contains(kThinkEnd))
      texts.push_back(stripped(message.content));
  }
  return oversize_of(texts, service);
}

}  // namespace lockstep::api
