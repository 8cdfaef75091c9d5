#include "support/state_walk.h"

#include "base/error.h"
#include "engine/state_store.h"
#include "verify/page_watch.h"

namespace lockstep::test {
namespace {

struct PlantedFailure {};

struct WalkModel {
  WalkModel(const WalkOptions& options, std::unique_ptr<Placement> placement)
      : loaded(options.model, options.cache_types, std::move(placement)),
        pages(loaded.model),
        engine(loaded.model, {.context_tokens = INT32_MAX}),
        store(engine) {
    loaded.model.set_page_hook([this, watch = loaded.model.streams()[0].on_new_page](auto& spec, Buffer& page) {
      if (pages_until_failure-- == 0) throw PlantedFailure();
      watch(spec, page);
    });
  }

  LoadedModel loaded;
  PageWatch pages;
  Engine engine;
  StateStore store;
  int64_t pages_until_failure = -1;
};

// Fresh runs are costly, so logits are asked for only along a few texts that branch from one another. Stray tokens
// without logits come in between, so that the rows that a cut removes are seldom the ones that follow it.
struct WalkText {
  std::vector<Token> tokens;
  std::vector<float> logits;
};

struct Walker {
  Sequence sequence;
  std::vector<Token> tokens;                            // what the sequence should hold
  std::optional<std::pair<int64_t, int64_t>> last_cut;  // its position and depth, until a row has followed it
};

class Walk {
 public:
  explicit Walk(const WalkOptions& options)
      : options_(options),
        random_(options.seed),
        fresh_(options, host_placement(1)),
        model_(std::make_unique<WalkModel>(options, options.place(random_))),
        walkers_(kWalkers, {model_->engine.new_sequence()}) {
    for (int i = 0; i < kTexts; ++i) {
      std::vector<Token> tokens = i == 0 ? std::vector<Token>() : texts_[below(i)].tokens;
      tokens.resize(i == 0 ? 0 : below(options.longest));
      while (std::ssize(tokens) < options.longest) tokens.push_back(random_token());
      texts_.push_back({tokens, fresh_.loaded.logits(tokens)});
    }
  }

  WalkReport run() {
    struct Operation {
      const char* name;
      int weight;
      void (Walk::*apply)(Walker&);
    };
    const std::array<Operation, 11> operations = {{{"append", 140, &Walk::append},
                                                   {"stray", 30, &Walk::stray},
                                                   {"cut", 90, &Walk::cut},
                                                   {"fork", 20, &Walk::fork},
                                                   {"snapshot", 30, &Walk::snapshot},
                                                   {"save", 12, &Walk::save},
                                                   {"restore", 12, &Walk::restore},
                                                   {"remove", 3, &Walk::remove},
                                                   {"fail", 20, &Walk::fail_to_append},
                                                   {"stop", 10, &Walk::stop_appending},
                                                   {"move", 3, &Walk::move_all}}};
    std::vector<const Operation*> lots;
    for (const Operation& operation : operations) lots.insert(lots.end(), operation.weight, &operation);
    for (step_ = 0; step_ < options_.steps; ++step_) {
      const Operation& operation = *lots[below(std::ssize(lots))];
      (this->*operation.apply)(walkers_[below(kWalkers)]);
      ++report_.operations[operation.name];
      for (const Walker& walker : walkers_) {
        require(std::ranges::equal(walker.sequence.tokens(), walker.tokens), "a sequence has the wrong tokens");
      }
    }
    walkers_.clear();
    require(model_->pages.bytes_held() == 0, "pages outlive their sequences");
    return report_;
  }

 private:
  static constexpr int kWalkers = 4;
  static constexpr int kTexts = 5;
  enum class Ending { Whole, Stopped, Failed };

  // The standard's distributions differ between libraries.
  int64_t below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  // From 1 to `most`, and often small.
  int64_t length(int64_t most) { return 1 + below(1 + below(1 + below(most))); }
  Token random_token() { return static_cast<Token>(below(fresh_.loaded.model.vocabulary_size())); }

  void require(bool holds, std::string_view complaint) const {
    if (!holds) fail("seed {}, step {}: {}", options_.seed, step_, complaint);
  }

  // One of the texts that share the most with the walker, and how much that is.
  std::pair<const WalkText*, int64_t> nearest_text(const Walker& walker) {
    std::pair<const WalkText*, int64_t> best{nullptr, -1};
    for (int64_t i = 0, start = below(kTexts); i < kTexts; ++i) {
      const WalkText& text = texts_[(start + i) % kTexts];
      const int64_t shared = std::ranges::mismatch(walker.tokens, text.tokens).in1 - walker.tokens.begin();
      if (shared > best.second) best = {&text, shared};
    }
    return best;
  }

  void cut_to(Walker& walker, int64_t size) {
    if (size < walker.sequence.size()) walker.last_cut = {size, walker.sequence.size() - size};
    walker.sequence.cut(size);
    walker.tokens.resize(size);
  }

  // Prefers a position or a depth that no cut has had yet.
  void cut(Walker& walker) {
    const int64_t size = walker.sequence.size();
    if (size == 0) return;
    int64_t depth = 0;
    for (int tries = 0; tries < 4; ++tries) {
      depth = length(size);
      if (!report_.cut_positions.contains(size - depth) || !report_.cut_depths.contains(depth)) break;
    }
    cut_to(walker, size - depth);
  }

  void evaluate(Walker& first, Ending ending) {
    std::vector<Walker*> batch = {&first};
    for (Walker& walker : walkers_) {
      if (&walker != &first && below(3) == 0) batch.push_back(&walker);
    }
    std::vector<Request> requests;
    std::vector<const WalkText*> texts;
    std::vector<int64_t> next_row;
    for (Walker* walker : batch) {
      const auto [text, shared] = nearest_text(*walker);
      cut_to(*walker, shared < options_.longest ? shared : below(shared));
      const int64_t start = walker->sequence.size();
      const int64_t count = std::min(length(options_.longest / 2), options_.longest - start);
      const std::array<int64_t, 5> rows = {0, 1, 1, count, length(count)};
      requests.push_back({&walker->sequence, std::span(text->tokens).subspan(start, count), rows[below(5)]});
      texts.push_back(text);
      next_row.push_back(start + count - requests.back().logit_rows);
    }

    // A failure comes from an allocation, from between two layers or from the caller, whichever is first.
    int64_t calls_until_failure = ending == Ending::Failed ? length(400) - 1 : -1;
    model_->pages_until_failure = ending == Ending::Failed ? below(12) : -1;
    int64_t passes_until_stop = ending == Ending::Stopped ? below(3) : -1;
    const auto count_call = [&](auto...) {
      if (calls_until_failure-- == 0) throw PlantedFailure();
    };
    const auto compare = [&](int request, int64_t position, std::span<const float> logits) {
      count_call();
      require(position == next_row[request]++, "a logit row is out of order");
      const std::span expected = std::span(texts[request]->logits).subspan(position * logits.size(), logits.size());
      require(same_bits(logits, expected), "the logits differ at position " + std::to_string(position));
      note_row(*batch[request]);
    };
    const Engine engine(model_->loaded.model, {.chunk_tokens = below(8) == 0 ? length(16) : 8 + below(200)});
    try {
      const bool observed = ending == Ending::Failed && below(2) == 0;
      engine.evaluate(requests, compare, observed ? Engine::LayerObserver(count_call) : nullptr,
                      [&] { return passes_until_stop-- == 0; });
    } catch (const PlantedFailure&) {
      ++report_.operations["undo"];
      requests.clear();
    }
    model_->pages_until_failure = -1;

    for (size_t i = 0; i < requests.size(); ++i) {
      Walker& walker = *batch[i];
      const int64_t end = ending == Ending::Stopped ? walker.sequence.size()
                                                    : std::ssize(walker.tokens) + std::ssize(requests[i].tokens);
      require(ending == Ending::Stopped || next_row[i] == end, "a logit row is missing");
      walker.tokens.assign(texts[i]->tokens.begin(), texts[i]->tokens.begin() + end);
    }
  }

  void note_row(Walker& walker) {
    ++report_.rows_compared;
    if (!walker.last_cut) return;
    report_.cut_positions.insert(walker.last_cut->first);
    report_.cut_depths.insert(walker.last_cut->second);
    walker.last_cut.reset();
  }

  void append(Walker& walker) { evaluate(walker, Ending::Whole); }
  void fail_to_append(Walker& walker) { evaluate(walker, Ending::Failed); }
  void stop_appending(Walker& walker) { evaluate(walker, Ending::Stopped); }

  void stray(Walker& walker) {
    std::vector<Token> tokens(length(options_.longest / 2));
    for (Token& token : tokens) token = random_token();
    const Request request{&walker.sequence, tokens, 0};
    model_->engine.evaluate({&request, 1}, {});
    walker.tokens.append_range(tokens);
  }

  void fork(Walker& walker) { walker = Walker(walkers_[below(kWalkers)]); }
  void snapshot(Walker& walker) { walker.sequence.snapshot(); }
  void remove(Walker& walker) { walker = {model_->engine.new_sequence()}; }

  void save(Walker& walker) {
    Sequence fresh = fresh_.engine.new_sequence();
    const Request request{&fresh, walker.tokens, 0};
    fresh_.engine.evaluate({&request, 1}, {});
    saved_.emplace_back(walker.tokens, model_->store.save(walker.sequence));
    require(saved_.back().second == fresh_.store.save(fresh), "a saved state differs from a fresh one");
    if (saved_.size() > kWalkers) saved_.erase(saved_.begin());
  }

  void restore(Walker& walker) {
    if (saved_.empty()) return;
    const auto& [tokens, bytes] = saved_[below(std::ssize(saved_))];
    walker = {model_->store.restore(bytes), tokens};
  }

  void move_all(Walker& /*walker*/) {
    auto next = std::make_unique<WalkModel>(options_, options_.place(random_));
    for (Walker& walker : walkers_) walker.sequence = next->store.restore(model_->store.save(walker.sequence));
    model_ = std::move(next);
  }

  const WalkOptions& options_;
  std::mt19937_64 random_;
  WalkModel fresh_;
  std::unique_ptr<WalkModel> model_;
  std::vector<WalkText> texts_;
  std::vector<Walker> walkers_;
  std::vector<std::pair<std::vector<Token>, StateBytes>> saved_;
  WalkReport report_;
  int step_ = 0;
};

}  // namespace

WalkReport walk_states(const WalkOptions& options) { return Walk(options).run(); }

}  // namespace lockstep::test
