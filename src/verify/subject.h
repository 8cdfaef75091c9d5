#pragma once

#include <map>

#include "engine/state_store.h"
#include "verify/page_watch.h"
#include "verify/verify.h"

namespace lockstep {

// Tokens, and what a fresh sequence makes of them in one request.
struct Reference {
  std::vector<Token> tokens;
  std::vector<uint64_t> checksums;  // [position, layer + 1]: of the residual after each layer, then of the logits
  StateBytes state;

  int64_t size() const { return std::ssize(tokens); }
};

// The model under test, with the lengths that suit it and the references made so far.
class Subject {
 public:
  explicit Subject(const VerifySetup& setup);

  const VerifySetup& setup() const { return setup_; }
  const Model& model() const { return loaded().model; }
  const Engine& engine() const { return loaded().engine; }
  const StateStore& store() const { return loaded().store; }
  PageWatch& pages() { return loaded().pages; }

  // At least 100 tokens, and past every window and group.
  int64_t prompt_length() const { return prompt_length_; }
  // Past the length at which an indexer starts to discard rows, where the context and a few minutes allow.
  int64_t long_length() const { return long_length_; }

  // `count` tokens of pseudo-random text number `text`, after `prefix`.
  std::vector<Token> synthetic(int text, int64_t count, std::span<const Token> prefix = {}) const;
  const Reference& reference(const std::vector<Token>& tokens);

  // Loads the model again. No sequence may be left.
  void reload(int threads, CacheTypes cache_types);

  const Reference* story = nullptr;  // the prompt and the tokens drawn after it, once a case has drawn them

 private:
  struct Loaded {
    Loaded(const VerifySetup& setup, int threads, CacheTypes cache_types);

    std::unique_ptr<Placement> placement;
    Model model;
    PageWatch pages;
    Engine engine;
    StateStore store;
  };

  Loaded& loaded() const;

  const VerifySetup& setup_;
  std::unique_ptr<Loaded> loaded_;
  int64_t prompt_length_;
  int64_t long_length_;
  std::map<std::vector<Token>, Reference> references_;
};

}  // namespace lockstep
