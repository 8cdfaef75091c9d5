#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace lockstep {

// What two neighbours become, if anything. Lower ranks go first.
struct Merge {
  Token token = kNoToken;
  uint32_t rank = 0;
};

// The loop that BPE and SentencePiece share: join the adjacent pair of lowest rank, the leftmost on a tie, until none
// is left. It takes n log n steps, and keeps its memory from one word to the next.
class PairMerger {
 public:
  static constexpr size_t kMaxBytes = size_t{1} << 30;

  struct Start {
    Token token;  // may be kNoToken
    size_t length;
  };

  // first_symbol(rest of the word) gives a Start, find_merge(left token, right token, the bytes of both) a Merge, and
  // emit(token, bytes) receives what remains, in order.
  template <class FirstSymbol, class FindMerge, class Emit>
  void run(std::string_view word, const FirstSymbol& first_symbol, const FindMerge& find_merge, const Emit& emit) {
    const auto end = static_cast<int32_t>(word.size());
    symbols_.resize(word.size());
    const auto offer_pair = [&](int32_t at) {
      if (at < 0) return;
      Symbol& left = symbols_[at];
      left.with_next = {};
      if (left.next == end) return;
      const Symbol& right = symbols_[left.next];
      left.with_next = find_merge(left.token, right.token, word.substr(at, right.next - at));
      if (left.with_next.token != kNoToken) queue_.push((uint64_t{left.with_next.rank} << 32) | at);
    };

    for (int32_t at = 0, previous = -1; at < end; previous = at, at = symbols_[at].next) {
      const Start start = first_symbol(word.substr(at));
      symbols_[at] = {start.token, previous, at + static_cast<int32_t>(start.length), {}};
      offer_pair(previous);
    }

    while (!queue_.empty()) {
      const auto at = static_cast<int32_t>(queue_.top() & UINT32_MAX);
      const auto rank = static_cast<uint32_t>(queue_.top() >> 32);
      queue_.pop();
      Symbol& left = symbols_[at];
      const bool outdated = left.with_next.token == kNoToken || left.with_next.rank != rank;
      if (outdated) continue;
      Symbol& right = symbols_[left.next];
      right.with_next = {};
      left.token = left.with_next.token;
      left.next = right.next;
      if (left.next != end) symbols_[left.next].previous = at;
      offer_pair(left.previous);
      offer_pair(at);
    }

    for (int32_t at = 0; at < end; at = symbols_[at].next) {
      emit(symbols_[at].token, word.substr(at, symbols_[at].next - at));
    }
  }

 private:
  struct Symbol {
    Token token;
    int32_t previous;
    int32_t next;
    Merge with_next;
  };

  std::vector<Symbol> symbols_;  // a linked list, each symbol at the offset of its first byte
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue_;  // rank, then offset
};

}  // namespace lockstep
