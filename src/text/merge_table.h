#pragma once

#include <span>
#include <string>
#include <vector>

#include "text/pair_merger.h"
#include "text/vocabulary.h"

namespace lockstep {

// Byte-level BPE's merges, by the ids of the pair.
class MergeTable {
 public:
  // Each merge is "left right" in the vocabulary's spelling, and its index is its rank.
  MergeTable(std::span<const std::string> merges, const Metadata& metadata, const Vocabulary& vocabulary);

  Merge find(Token left, Token right) const { return slots_[slot_of(left, right)].merge; }

 private:
  struct Slot {
    Token left = kNoToken;
    Token right = kNoToken;
    Merge merge;
  };

  size_t slot_of(Token left, Token right) const {
    const uint64_t pair = (static_cast<uint64_t>(left) << 32) | static_cast<uint32_t>(right);
    const size_t mask = slots_.size() - 1;
    size_t slot = ((pair * 0x9E3779B97F4A7C15u) >> 32) & mask;
    while (slots_[slot].left != kNoToken && (slots_[slot].left != left || slots_[slot].right != right)) {
      slot = (slot + 1) & mask;
    }
    return slot;
  }

  std::vector<Slot> slots_;  // a hash table with linear probing, at most half full
};

}  // namespace lockstep
