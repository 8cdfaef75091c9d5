#include "verify/subject.h"

#include "base/error.h"
#include "model/settings.h"
#include "state/checksum.h"

namespace lockstep {
namespace {

// No short case goes further past the prompt.
constexpr int64_t kPastPrompt = 2 * kPageRows + 5;

int64_t prompt_length_for(const Model& model) {
  int64_t length = 100;
  // The margin ends the prompt inside a page and inside a group.
  for (const StreamSpec& spec : model.streams()) length = std::max(length, spec.group + spec.reach + 35);
  return std::min(length, kLongestText - kPastPrompt);
}

int64_t long_length_for(const Model& model, EngineOptions options) {
  int64_t indexed_group = 0;
  for (const StreamSpec& spec : model.streams()) {
    if (spec.name.contains("index")) indexed_group = std::max(indexed_group, spec.group);
  }
  const int64_t top_k = Settings(model.file().metadata()).integer("attention.indexer.top_k", 0, INT32_MAX, 0);
  const int64_t allowed = std::min(kLongestText, Engine(model, options).options().context_tokens);
  return std::max(std::min(top_k * indexed_group + kPastPrompt, allowed), prompt_length_for(model) + kPastPrompt);
}

}  // namespace

Subject::Loaded::Loaded(const VerifySetup& setup, int threads, CacheTypes cache_types)
    : placement(setup.place(threads)),
      model(*setup.file, *placement, cache_types),
      pages(model),
      engine(model, {.chunk_tokens = setup.engine.chunk_tokens, .context_tokens = 2 * kLongestText}),
      store(engine) {}

Subject::Subject(const VerifySetup& setup)
    : setup_(setup),
      loaded_(std::make_unique<Loaded>(setup, setup.threads, setup.cache_types)),
      prompt_length_(prompt_length_for(model())),
      long_length_(long_length_for(model(), setup.engine)) {}

Subject::Loaded& Subject::loaded() const {
  if (!loaded_) fail("the model could not be loaded a second time");
  return *loaded_;
}

void Subject::reload(int threads, CacheTypes cache_types) {
  loaded_.reset();
  loaded_ = std::make_unique<Loaded>(setup_, threads, cache_types);
}

std::vector<Token> Subject::synthetic(int text, int64_t count, std::span<const Token> prefix) const {
  std::vector<Token> tokens(prefix.begin(), prefix.end());
  for (int64_t index = 0; index < count; ++index) {
    const std::array<int64_t, 2> key = {text, index};
    tokens.push_back(static_cast<Token>(checksum_of(std::as_bytes(std::span(key))) % model().vocabulary_size()));
  }
  return tokens;
}

const Reference& Subject::reference(const std::vector<Token>& tokens) {
  if (const auto found = references_.find(tokens); found != references_.end()) return found->second;
  const int layers = model().layers();
  Reference made{tokens, std::vector<uint64_t>(tokens.size() * (layers + 1))};
  const auto record = [&](int, int64_t position, int layer, std::span<const float> values) {
    made.checksums[position * (layers + 1) + layer] = checksum_of(std::as_bytes(values));
  };
  Sequence sequence = engine().new_sequence();
  const Request request{&sequence, tokens, made.size()};
  engine().evaluate(
      {&request, 1}, [&](int, int64_t position, std::span<const float> logits) { record(0, position, layers, logits); },
      record);
  made.state = store().save(sequence);
  return references_.emplace(tokens, std::move(made)).first->second;
}

}  // namespace lockstep
