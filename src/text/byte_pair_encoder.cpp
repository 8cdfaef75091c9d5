#include <atomic>
#include <optional>

#include "text/encoder.h"
#include "text/merge_table.h"
#include "text/pair_merger.h"
#include "text/pre_tokenizers.h"
#include "text/splitter.h"

namespace lockstep {
namespace {

class BytePairEncoder final : public Encoder {
 public:
  BytePairEncoder(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        pre_(find_pre_tokenizer(metadata.string("tokenizer.ggml.pre"))),
        splitter_(pre_.patterns),
        merges_to_itself_(vocabulary.size()) {
    constexpr std::string_view kKey = "tokenizer.ggml.merges";
    const bool ranks_by_id = pre_.merges_optional && (!metadata.contains(kKey) || metadata.strings(kKey).empty());
    if (!ranks_by_id) merges_.emplace(metadata.strings(kKey), metadata, vocabulary);
  }

  void append_tokens(std::string_view text, std::vector<Token>& tokens) const override {
    PairMerger merger;
    splitter_.split(text, [&](std::string_view word) { append_word(word, merger, tokens); });
  }

  bool adds_bos_by_default() const override { return pre_.adds_bos; }

 private:
  void append_word(std::string_view word, PairMerger& merger, std::vector<Token>& tokens) const {
    const Token whole = vocabulary_.find_normal(word);
    if (whole != kNoToken && (pre_.takes_whole_words || merges_to_itself_[whole].load(std::memory_order_relaxed))) {
      tokens.push_back(whole);
      return;
    }
    merger.run(
        word, [&](std::string_view rest) { return PairMerger::Start{vocabulary_.byte_token(rest[0]), 1}; },
        [&](Token left, Token right, std::string_view bytes) { return find_merge(left, right, bytes); },
        [&](Token token, std::string_view) { tokens.push_back(token); });
    if (tokens.back() == whole) merges_to_itself_[whole].store(true, std::memory_order_relaxed);
  }

  Merge find_merge(Token left, Token right, std::string_view bytes) const {
    if (merges_) return merges_->find(left, right);
    const Token token = vocabulary_.find_normal(bytes);
    return {token, static_cast<uint32_t>(token)};
  }

  const Vocabulary& vocabulary_;
  const PreTokenizer& pre_;
  Splitter splitter_;
  std::optional<MergeTable> merges_;
  // Most words are one token, but not every token is what the merges make of its own text. Those seen to be are marked
  // here and skip the merges from then on, which changes no result.
  mutable std::vector<std::atomic<bool>> merges_to_itself_;
};

}  // namespace

std::unique_ptr<Encoder> make_byte_pair_encoder(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<BytePairEncoder>(metadata, vocabulary);
}

}  // namespace lockstep
