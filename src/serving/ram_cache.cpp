#include "serving/ram_cache.h"

namespace lockstep {
namespace {

// Bounds a search, which compares the prompt with every entry.
constexpr int64_t kMostEntries = 1024;

bool is_prefix(const Sequence& sequence, std::span<const Token> tokens) {
  return common_length(sequence.tokens(), tokens) == sequence.size();
}

}  // namespace

void RamCache::offer_to(Resumption& resumption) const {
  std::vector<std::pair<int64_t, const Sequence*>> matches;
  for (const Sequence& entry : entries_)
    matches.emplace_back(common_length(entry.tokens(), resumption.prefix()), &entry);
  // After a long match, the short ones are turned down without being copied.
  std::ranges::stable_sort(matches, std::greater(), [](const auto& match) { return match.first; });
  for (const auto& match : matches) resumption.offer(*match.second);
}

void RamCache::insert(const Sequence& sequence) {
  if (sequence.size() == 0) return;
  // Of a conversation's earlier turns only the last stays, for its tails: a client may answer that turn anew.
  const auto is_earlier_turn = [&](const Sequence& entry) {
    return is_foreign(entry) == is_foreign(sequence) && is_prefix(entry, sequence.tokens());
  };
  int64_t last_turn = 0;
  for (const Sequence& entry : entries_) {
    if (entry.size() < sequence.size() && is_earlier_turn(entry)) last_turn = std::max(last_turn, entry.size());
  }
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    entry = entry->size() != last_turn && is_earlier_turn(*entry) ? erase(entry) : std::next(entry);
  }
  count(entries_.emplace_back(sequence), +1);
  while (bytes_ > most_bytes_ || entries() > kMostEntries) erase(entries_.begin());
}

void RamCache::shrink(const Device* device, int64_t most_bytes) {
  while (!entries_.empty() && device_bytes_[device] > most_bytes) erase(entries_.begin());
}

void RamCache::erase_prefixes_of(std::span<const Token> tokens) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    entry = is_prefix(*entry, tokens) ? erase(entry) : std::next(entry);
  }
}

void RamCache::clear() {
  while (!entries_.empty()) erase(entries_.begin());
}

RamCache::Entries::iterator RamCache::erase(Entries::iterator entry) {
  count(*entry, -1);
  return entries_.erase(entry);
}

void RamCache::count(const Sequence& sequence, int change) {
  constexpr int64_t kPageTableBytes = sizeof(Buffer) + sizeof(std::byte*);
  bytes_ += change * static_cast<int64_t>(sequence.tokens().size_bytes());
  sequence.visit_pages([&](const Device* device, const std::byte* page, int64_t bytes) {
    bytes_ += change * kPageTableBytes;
    const int before = page_users_[page];
    const int after = page_users_[page] += change;
    if (after == 0) page_users_.erase(page);
    if (before > 0 && after > 0) return;
    bytes_ += change * bytes;
    device_bytes_[device] += change * bytes;
  });
}

}  // namespace lockstep
