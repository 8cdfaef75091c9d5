#include "text/merge_table.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace lockstep {
namespace {

// The texts of tokens that merging never yields, as the file has them, sorted.
std::vector<std::string_view> unmergeable_texts(const Metadata& metadata, const Vocabulary& vocabulary) {
  const std::vector<std::string>& texts = metadata.strings("tokenizer.ggml.tokens");
  std::vector<std::string_view> result;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (vocabulary.type(token) != TokenType::Normal) result.emplace_back(texts[token]);
  }
  std::ranges::sort(result);
  return result;
}

}  // namespace

MergeTable::MergeTable(std::span<const std::string> merges, const Metadata& metadata, const Vocabulary& vocabulary)
    : slots_(std::bit_ceil(2 * merges.size())) {
  const std::vector<std::string_view> unmergeable = unmergeable_texts(metadata, vocabulary);
  std::string bytes;
  std::string joined;
  for (uint32_t rank = 0; rank < merges.size(); ++rank) {
    const std::string_view merge = merges[rank];
    const auto token_of = [&](std::string_view text) {
      bytes.clear();
      const Token token = append_unspelled(Spelling::ByteLevel, text, bytes) ? vocabulary.find_normal(bytes) : kNoToken;
      if (token == kNoToken && !std::ranges::binary_search(unmergeable, text)) {
        fail("tokenizer.ggml.merges: merge {} ({:?}) needs the missing token {:?}", rank, merge, text);
      }
      return token;
    };

    const size_t space = merge.find(' ');
    if (space == std::string_view::npos) {
      fail("tokenizer.ggml.merges: merge {} ({:?}) is not two tokens with a space between", rank, merge);
    }
    const std::string_view left_text = merge.substr(0, space);
    const std::string_view right_text = merge.substr(space + 1);
    const Token left = token_of(left_text);
    const Token right = token_of(right_text);
    const Token result = token_of(joined.assign(left_text).append(right_text));
    if (left == kNoToken || right == kNoToken || result == kNoToken) continue;
    Slot& slot = slots_[slot_of(left, right)];
    if (slot.left == kNoToken) slot = {left, right, {result, rank}};
  }
}

}  // namespace lockstep
