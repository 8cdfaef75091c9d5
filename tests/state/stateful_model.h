#pragma once

#include "engine/state_store.h"
#include "support/models.h"
#include "verify/page_watch.h"

namespace lockstep::test {

// A model with all that the tests of its state need.
struct StatefulModel {
  explicit StatefulModel(const std::filesystem::path& path, CacheTypes cache_types = {}, EngineOptions options = {},
                         std::unique_ptr<Placement> where = host_placement(1))
      : loaded(path, cache_types, std::move(where)),
        pages(loaded.model),
        engine(loaded.model, options),
        store(engine) {}

  static std::vector<Token> text(int64_t count, int64_t first = 0) {
    std::vector<Token> tokens(count);
    for (int64_t i = 0; i < count; ++i) tokens[i] = static_cast<Token>((first + i) * (first + i + 7) % 283);
    return tokens;
  }

  Sequence read(int64_t count) const {
    Sequence sequence = engine.new_sequence();
    engine.next_logits(sequence, text(count));
    return sequence;
  }

  LoadedModel loaded;
  PageWatch pages;
  Engine engine;
  StateStore store;
};

}  // namespace lockstep::test
