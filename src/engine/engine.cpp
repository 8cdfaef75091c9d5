#include "engine/engine.h"

#include "base/error.h"
#include "base/finite.h"
#include "model/pass.h"

namespace lockstep {
namespace {

// One request on its way through the chunks.
struct Job {
  const Request* request;
  int64_t start;  // the sequence's size before
  int64_t end;
  Schedule schedule;
  int64_t next;  // the first position that no pass has seen

  Job(const Request& request, int layers)
      : request(&request),
        start(request.sequence->size()),
        end(start + std::ssize(request.tokens)),
        schedule(*request.sequence, layers, end, end - request.logit_rows),
        next(schedule.input_from(0)) {}

  Run take(int64_t most) {
    Sequence& sequence = *request->sequence;
    const Run run{&sequence, &schedule, next, std::min(end, next + most)};
    const int64_t added = run.end - sequence.size();
    if (added > 0) sequence.append(request->tokens.subspan(sequence.size() - start, added));
    next = run.end;
    return run;
  }

  void undo() const { request->sequence->undo(start, schedule.input_from(0)); }
};

// Fills one chunk from the jobs, in their order, and evaluates it. Returns false if all were done.
bool run_pass(const Engine& engine, std::span<Job> jobs, const Engine::LogitsSink& sink,
              const Engine::LayerObserver& observer) {
  std::vector<Run> runs;
  std::vector<int> job_of_run;
  int64_t room = engine.options().chunk_tokens;
  for (int index = 0; index < std::ssize(jobs) && room > 0; ++index) {
    if (jobs[index].next == jobs[index].end) continue;
    runs.push_back(jobs[index].take(room));
    job_of_run.push_back(index);
    room -= runs.back().end - runs.back().first;
  }
  if (runs.empty()) return false;

  const auto to_sink = [&](Pass::Slot slot, std::span<const float> logits) {
    sink(job_of_run[slot.run], slot.position, logits);
  };
  const auto to_observer = [&](Pass::Slot slot, int layer, std::span<const float> residual) {
    observer(job_of_run[slot.run], slot.position, layer, residual);
  };
  Pass(engine.model(), runs).run(to_sink, observer ? Pass::LayerObserver(to_observer) : nullptr);

  for (const Run& run : runs) {
    const bool crosses_interval = run.first / kSnapshotInterval < run.end / kSnapshotInterval;
    if (crosses_interval && run.end == run.sequence->size()) run.sequence->snapshot();
  }
  return true;
}

}  // namespace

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

void Engine::evaluate(std::span<const Request> requests, const LogitsSink& sink, const LayerObserver& observer,
                      const StopCheck& should_stop) const {
  for (const Request& request : requests) {
    check(request);
    assert(std::ranges::count(requests, request.sequence, &Request::sequence) == 1);
  }
  std::vector<Job> jobs;
  jobs.reserve(requests.size());
  for (const Request& request : requests) jobs.emplace_back(request, model_.layers());

  struct NonFinite {
    std::vector<Token> tokens;
  };
  const auto checked_sink = [&](int request, int64_t position, std::span<const float> logits) {
    const std::span<const Token> tokens = requests[request].sequence->tokens().first(position + 1);
    if (!all_finite(logits)) throw NonFinite{{tokens.begin(), tokens.end()}};
    sink(request, position, logits);
  };
  try {
    while (!(should_stop && should_stop()) && run_pass(*this, jobs, checked_sink, observer)) {
    }
  } catch (const NonFinite& fault) {
    for (const Job& job : jobs) job.undo();
    explain_non_finite(fault.tokens);
  } catch (...) {
    for (const Job& job : jobs) job.undo();
    throw;
  }
}

// The same tokens give the same fault, so it is traced in a second run and costs a sound one nothing.
void Engine::explain_non_finite(std::span<const Token> tokens) const {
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
  while (run_pass(*this, {&job, 1}, check_logits, check_layer)) {
  }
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
