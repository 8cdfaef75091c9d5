#include "constraint/grammar_mask.h"

#include <algorithm>
#include <cassert>
#include <limits>

#include "base/error.h"
#include "constraint/matcher.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

uint8_t plain_length_of(std::string_view piece) {
  uint8_t length = 0;
  for (; !piece.empty() && length < TokenIndex::kNotPlain; ++length) {
    const Utf8Unit unit = first_utf8_unit(piece);
    if (unit.kind != Utf8Unit::Kind::Character || !is_plain_character(piece.substr(0, unit.length))) {
      return TokenIndex::kNotPlain;
    }
    piece.remove_prefix(unit.length);
  }
  return length;
}

class GrammarMask : public TokenMask {
 public:
  GrammarMask(std::shared_ptr<const TokenIndex> index, Grammar grammar, Rule root)
      : index_(std::move(index)), matcher_(std::move(grammar), root), state_(matcher_.start()) {
    assert(state_ != Matcher::kDead);
  }

  void apply(std::span<float> logits) override {
    const std::vector<uint8_t>& plain_lengths = index_->plain_lengths;
    if (logits.size() < plain_lengths.size()) {
      fail("the model has {} logits for a vocabulary of {} tokens", logits.size(), plain_lengths.size());
    }
    const int32_t room = std::min(matcher_.plain_room(state_), TokenIndex::kNotPlain - 1);
    kept_.clear();
    keep_matching_tokens(room, logits);
    for (const Token token : matcher_.next_markers(state_)) kept_.push_back({token, logits[token]});
    if (matcher_.is_complete(state_)) {
      for (const Token token : index_->end_tokens) kept_.push_back({token, logits[token]});
    }

    constexpr float kRefused = -std::numeric_limits<float>::infinity();
    const size_t judged_by_length = room > 0 ? plain_lengths.size() : 0;
    for (size_t token = 0; token < judged_by_length; ++token) {
      if (plain_lengths[token] > room) logits[token] = kRefused;
    }
    std::ranges::fill(logits.subspan(judged_by_length), kRefused);
    for (const auto& [token, logit] : kept_) logits[token] = logit;
  }

  void accept(Token token) override {
    Matcher::State next = matcher_.after_marker(state_, token);
    if (next == Matcher::kDead && !index_->tokenizer.is_control(token)) {
      next = state_;
      for (const char byte : index_->tokenizer.piece(token)) next = matcher_.after_byte(next, byte);
    }
    if (next == Matcher::kDead) fail("token {} does not continue the reply in the form that was asked for", token);
    state_ = matcher_.keep_only(next);
  }

 private:
  struct Kept {
    Token token;
    float logit;
  };

  // May leave out plain tokens of up to `room` characters.
  void keep_matching_tokens(int32_t room, std::span<const float> logits) {
    std::vector<Matcher::State> state_at_depth(index_->longest_piece + 1, state_);
    const std::span<const TokenIndex::Node> trie = index_->trie;
    for (size_t i = 0; i < trie.size();) {
      const TokenIndex::Node& node = trie[i];
      const Matcher::State next = node.longest_plain_length <= room
                                      ? Matcher::kDead
                                      : matcher_.after_byte(state_at_depth[node.depth], node.byte);
      if (next == Matcher::kDead) {
        i = node.end;
        continue;
      }
      state_at_depth[node.depth + 1] = next;
      if (node.token >= 0) kept_.push_back({node.token, logits[node.token]});
      ++i;
    }
  }

  std::shared_ptr<const TokenIndex> index_;
  Matcher matcher_;
  Matcher::State state_;
  std::vector<Kept> kept_;
};

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& source) : tokenizer(source), plain_lengths(source.size(), kNotPlain) {
  std::vector<std::pair<std::string_view, Token>> pieces;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    const std::string_view piece = tokenizer.piece(token);
    if (tokenizer.ends_generation(token)) {
      end_tokens.push_back(token);
    } else if (!tokenizer.is_control(token) && !piece.empty()) {
      pieces.emplace_back(piece, token);
      plain_lengths[token] = plain_length_of(piece);
      longest_piece = std::max(longest_piece, piece.size());
    }
  }
  std::ranges::sort(pieces);

  std::vector<size_t> path;  // the nodes of the previous piece
  for (const auto& [piece, token] : pieces) {
    // The last byte always gets a node of its own, since two tokens may have the same bytes.
    size_t shared = 0;
    while (shared < std::min(path.size(), piece.size() - 1) && trie[path[shared]].byte == uint8_t(piece[shared])) {
      ++shared;
    }
    path.resize(shared);
    for (const char byte : piece.substr(shared)) {
      trie.push_back({.token = -1, .depth = static_cast<int32_t>(path.size()), .byte = static_cast<uint8_t>(byte)});
      path.push_back(trie.size() - 1);
    }
    trie.back().token = token;
    for (const size_t node : path) {
      trie[node].end = static_cast<int32_t>(trie.size());
      trie[node].longest_plain_length = std::max(trie[node].longest_plain_length, plain_lengths[token]);
    }
  }
}

std::unique_ptr<TokenMask> grammar_mask(std::shared_ptr<const TokenIndex> index, Grammar grammar, Rule root) {
  return std::make_unique<GrammarMask>(std::move(index), std::move(grammar), root);
}

}  // namespace lockstep
