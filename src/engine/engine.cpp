#include "engine/engine.h"

#include "base/error.h"
#include "base/finite.h"
#include "model/relay.h"

namespace lockstep {

Job::Job(const Request& request, int layers)
    : request_(request),
      start_(request.sequence->size()),
      end_(start_ + std::ssize(request.tokens)),
      schedule_(*request.sequence, layers, end_, end_ - request.logit_rows),
      next_(schedule_.input_from(0)) {}

Engine::Engine(const Model& model, EngineOptions options) : model_(model), options_(options) {
  assert(options.chunk_tokens > 0 && options.context_tokens >= 0);
  if (options_.context_tokens == 0) options_.context_tokens = std::min(model.context_length(), kDefaultContextLimit);
}

void Engine::check(const Request& request) const {
  assert(request.sequence->specs().data() == model_.streams().data());
  assert(request.logit_rows >= 0 && request.logit_rows <= std::ssize(request.tokens));
  const int64_t length = request.sequence->size() + std::ssize(request.tokens);
  if (length > options_.context_tokens) {
    fail("{} tokens do not fit the context of {}; raise --ctx-size", length, options_.context_tokens);
  }
  for (const Token token : request.tokens) {
    if (token < 0 || token >= model_.vocabulary_size()) {
      fail("token id {} is outside the vocabulary of {}", token, model_.vocabulary_size());
    }
  }
}

Job Engine::begin(const Request& request) const {
  check(request);
  return {request, model_.layers()};
}

void Engine::step(std::span<const Share> shares, const LogitsSink& sink, const LayerObserver& observer) const {
  run_shares(shares, sink, observer, true);
}

int Engine::processes() const { return model_.relay() != nullptr ? model_.relay()->processes() : 1; }

int64_t Engine::group_size(int64_t sequences) const {
  return std::min(ceil_div(sequences, processes()), options_.chunk_tokens);
}

void Engine::launch(std::span<const Share> shares, const LogitsSink& sink) const {
  run_shares(shares, sink, {}, false);
}

bool Engine::land() const { return model_.relay() != nullptr && model_.relay()->land(); }

void Engine::run_shares(std::span<const Share> shares, const LogitsSink& sink, const LayerObserver& observer,
                        bool waits) const {
  std::vector<Run> runs;
  std::vector<int64_t> sizes_before;
  for (const auto& [job, tokens] : shares) {
    assert(tokens > 0 && tokens <= job->remaining());
    const int64_t drafted = std::max<int64_t>(0, job->request_.drafted - (job->remaining() - tokens));
    runs.push_back({job->request_.sequence, &job->schedule_, job->next_, job->next_ + tokens, drafted});
    sizes_before.push_back(job->request_.sequence->size());
  }
  const auto to_sink = [sink](Pass::Slot slot, std::span<const float> logits) {
    sink(slot.run, slot.position, logits);
  };
  const auto to_observer = [&](Pass::Slot slot, int layer, std::span<const float> residual) {
    observer(slot.run, slot.position, layer, residual);
  };
  try {
    for (const auto& [job, tokens] : shares) {
      Sequence& sequence = *job->request_.sequence;
      job->next_ += tokens;
      const int64_t added = job->next_ - sequence.size();
      if (added > 0) sequence.append(job->request_.tokens.subspan(sequence.size() - job->start_, added));
    }
    const Pass::LogitsSink receiver = sink ? Pass::LogitsSink(to_sink) : nullptr;
    const Pass::LayerObserver watcher = observer ? Pass::LayerObserver(to_observer) : nullptr;
    Relay* relay = model_.relay();
    relay != nullptr ? relay->launch(runs, receiver, watcher) : Pass(model_, runs).run(receiver, watcher);
    while (waits && land()) {
    }
  } catch (...) {
    for (size_t i = 0; i < runs.size(); ++i) runs[i].sequence->undo(sizes_before[i], runs[i].first);
    throw;
  }
  for (const Run& run : runs) {
    const bool crosses_interval = run.first / kSnapshotInterval < run.end / kSnapshotInterval;
    if (crosses_interval && run.end == run.sequence->size()) run.sequence->snapshot();
  }
}

int64_t Engine::run_pass(std::span<Job> jobs, const LogitsSink& sink, const LayerObserver& observer) const {
  std::vector<Share> shares;
  int64_t room = options_.chunk_tokens;
  for (Job& job : jobs) {
    const int64_t tokens = std::min(room, job.remaining());
    if (tokens > 0) shares.push_back({&job, tokens});
    room -= tokens;
  }
  if (shares.empty()) return 0;

  const auto request_of = [&](int share) { return static_cast<int>(shares[share].job - jobs.data()); };
  const auto to_sink = [&](int share, int64_t position, std::span<const float> logits) {
    sink(request_of(share), position, logits);
  };
  const auto to_observer = [&](int share, int64_t position, int layer, std::span<const float> residual) {
    observer(request_of(share), position, layer, residual);
  };
  step(shares, sink ? LogitsSink(to_sink) : nullptr, observer ? LayerObserver(to_observer) : nullptr);
  return options_.chunk_tokens - room;
}

void Engine::evaluate(std::span<const Request> requests, const LogitsSink& sink, const LayerObserver& observer,
                      const StopCheck& should_stop) const {
  for (const Request& request : requests) {
    check(request);
    assert(std::ranges::count(requests, request.sequence, &Request::sequence) == 1);
  }
  std::vector<Job> jobs;
  jobs.reserve(requests.size());
  for (const Request& request : requests) jobs.push_back({request, model_.layers()});
  const auto undo = [&] {
    for (const Job& job : jobs) job.request_.sequence->undo(job.start_, job.schedule_.input_from(0));
  };

  struct NonFinite {
    std::vector<Token> tokens;
  };
  const auto checked_sink = [&](int request, int64_t position, std::span<const float> logits) {
    const std::span<const Token> tokens = requests[request].sequence->tokens().first(position + 1);
    if (!all_finite(logits)) throw NonFinite{{tokens.begin(), tokens.end()}};
    sink(request, position, logits);
  };
  try {
    while (!(should_stop && should_stop()) && run_pass(jobs, sink ? LogitsSink(checked_sink) : nullptr, observer) > 0) {
    }
  } catch (const NonFinite& fault) {
    undo();
    explain_non_finite(fault.tokens);
  } catch (...) {
    undo();
    throw;
  }
}

// The same tokens give the same fault, so it is traced in a second run and costs a sound one nothing.
void Engine::explain_non_finite(std::span<const Token> tokens, const StopCheck& should_stop) const {
  Sequence sequence = new_sequence();
  const Request request{&sequence, tokens};
  const int64_t last = std::ssize(tokens) - 1;
  const auto check_logits = [&](int, int64_t, std::span<const float> logits) {
    if (!all_finite(logits)) fail("the logits at position {} are not finite, from the output layer on", last);
  };
  const auto check_layer = [&](int, int64_t position, int layer, std::span<const float> residual) {
    if (all_finite(residual)) return;
    fail(
        "layer {} gives a value that is not finite at position {}: its weights are damaged, or a value does not "
        "fit the cache type (try -ctk f32 -ctv f32)",
        layer, position);
  };
  Job job(request, model_.layers());
  do {
    if (should_stop && should_stop()) fail("the logits at position {} are not finite", last);
  } while (run_pass({&job, 1}, check_logits, check_layer) > 0);
  fail("the logits at position {} are not finite, but are so in a fresh run: the stored state or the memory is damaged",
       last);
}

std::vector<float> Engine::next_logits(Sequence& sequence, std::span<const Token> tokens,
                                       const StopCheck& should_stop) const {
  std::vector<float> result;
  const Request request{&sequence, tokens};
  evaluate(
      {&request, 1}, [&](int, int64_t, std::span<const float> logits) { result.assign(logits.begin(), logits.end()); },
      {}, should_stop);
  return result;
}

void Engine::complete_tails(Sequence& sequence) const {
  const Request request{&sequence, {}, 0};
  evaluate({&request, 1}, {});
}

}  // namespace lockstep
