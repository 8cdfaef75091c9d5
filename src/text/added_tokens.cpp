#include "text/added_tokens.h"

#include <algorithm>
#include <span>

namespace lockstep {

AddedTokens::AddedTokens(const Vocabulary& vocabulary) {
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view text = vocabulary.piece(token);
    const bool is_control = vocabulary.is_control(token);
    if (text.empty() || !(is_control || vocabulary.type(token) == TokenType::UserDefined)) continue;
    entries_.push_back({text, token, is_control});
    first_bytes_.set(static_cast<uint8_t>(text[0]));
  }
  std::ranges::sort(entries_, {}, [](const Entry& entry) { return std::pair(entry.text, entry.token); });
  entries_.erase(std::ranges::unique(entries_, {}, &Entry::text).begin(), entries_.end());
}

AddedTokens::Match AddedTokens::first_in(std::string_view text, bool with_control) const {
  for (size_t start = 0; start < text.size(); ++start) {
    if (!first_bytes_[static_cast<uint8_t>(text[start])]) continue;
    if (const Entry* entry = longest_prefix(text.substr(start), with_control)) return {start, entry->token};
  }
  return {text.size(), kNoToken};
}

Token AddedTokens::find(std::string_view text) const {
  const Entry* entry = longest_prefix(text, true);
  return entry != nullptr && entry->text == text ? entry->token : kNoToken;
}

const AddedTokens::Entry* AddedTokens::longest_prefix(std::string_view text, bool with_control) const {
  const Entry* longest = nullptr;
  std::span<const Entry> longer = entries_;  // those that share the text's first `depth` bytes and go on
  for (size_t depth = 0; depth < text.size() && !longer.empty(); ++depth) {
    const auto byte_at_depth = [depth](const Entry& entry) { return static_cast<uint8_t>(entry.text[depth]); };
    longer = std::ranges::equal_range(longer, static_cast<uint8_t>(text[depth]), {}, byte_at_depth);
    if (longer.empty() || longer[0].text.size() > depth + 1) continue;
    if (with_control || !longer[0].is_control) longest = longer.data();
    longer = longer.subspan(1);
  }
  return longest;
}

}  // namespace lockstep
