#include "capi/handles.h"

using namespace lockstep;
using namespace lockstep::capi;

namespace {

SharedModel& common_model(std::span<const lockstep_request> requests) {
  SharedModel& model = *required(requests[0].sequence, "sequence")->model;
  std::vector<const lockstep_sequence*> sequences;
  for (const lockstep_request& request : requests) {
    if (required(request.sequence, "sequence")->model.get() != &model) {
      refuse(LOCKSTEP_BAD_ARGUMENT, "the batch holds sequences of different models");
    }
    sequences.push_back(request.sequence);
  }
  std::ranges::sort(sequences);
  if (std::ranges::adjacent_find(sequences) != sequences.end()) {
    refuse(LOCKSTEP_BAD_ARGUMENT, "the batch holds one sequence twice");
  }
  return model;
}

// Where one request's logits go.
struct Destination {
  lockstep_sequence* sequence;
  int64_t end;              // the sequence's length afterwards
  std::span<float> rows;    // the caller's, for the last positions
  std::vector<float> last;  // the sequence's, once the whole batch has succeeded

  void take(int64_t position, std::span<const float> logits) {
    const size_t from_end = (end - position) * logits.size();
    if (from_end <= rows.size()) std::ranges::copy(logits, rows.last(from_end).begin());
    if (position == end - 1) last.assign(logits.begin(), logits.end());
  }
};

Request checked_request(const SharedModel& model, const lockstep_request& given) {
  Sequence& state = given.sequence->state;
  const std::span<const Token> tokens = array_of(given.tokens, given.count, "tokens");
  if (given.logit_rows > given.count) {
    refuse(LOCKSTEP_BAD_ARGUMENT, "logit_rows is {}, but there are {} tokens", given.logit_rows, given.count);
  }
  if (state.size() + given.count > model.context_tokens()) {
    refuse(LOCKSTEP_CONTEXT_FULL, "{} tokens do not fit the context of {}; cut the sequence or raise context_tokens",
           state.size() + given.count, model.context_tokens());
  }
  const Request request{&state, tokens, tokens.empty() ? 0 : std::max<int64_t>(1, given.logit_rows)};
  blame_argument([&] { model.engine().check(request); });
  return request;
}

void evaluate_requests(std::span<const lockstep_request> given) {
  if (given.empty()) return;
  SharedModel& model = common_model(given);
  const auto turn = model.take_turn();
  std::vector<Request> requests;
  std::vector<Destination> destinations;
  for (const lockstep_request& one : given) {
    const Request request = checked_request(model, one);
    const size_t floats = one.logit_rows * model.vocabulary_size();
    const std::span<float> rows = room_in(one.logits, one.logits_capacity, floats, "logits");
    if (request.tokens.empty()) continue;
    requests.push_back(request);
    destinations.push_back({one.sequence, request.sequence->size() + std::ssize(request.tokens), rows});
  }
  model.engine().evaluate(requests, [&](int request, int64_t position, std::span<const float> logits) {
    destinations[request].take(position, logits);
  });
  for (Destination& destination : destinations) destination.sequence->logits = std::move(destination.last);
}

std::span<const float> last_logits(lockstep_sequence& sequence) {
  if (!sequence.logits.empty()) return sequence.logits;
  if (sequence.state.size() == 0) refuse(LOCKSTEP_BAD_ARGUMENT, "the sequence is empty; evaluate a token first");
  Sequence again = sequence.state;  // so that a failure does not lose the token
  const std::span<const Token> last = again.cut_to_prefix_of(sequence.state.tokens());
  sequence.logits = sequence.model->engine().next_logits(again, last);
  sequence.state = std::move(again);
  return sequence.logits;
}

// The two structures have the same fields.
template <class To, class From>
To convert_sampling(const From& from) {
  To to{};
  to.repeat_last_n = from.repeat_last_n;
  to.repeat_penalty = from.repeat_penalty;
  to.frequency_penalty = from.frequency_penalty;
  to.presence_penalty = from.presence_penalty;
  to.top_k = from.top_k;
  to.top_p = from.top_p;
  to.min_p = from.min_p;
  to.temperature = from.temperature;
  to.seed = from.seed;
  return to;
}

}  // namespace

lockstep_error* lockstep_evaluate(lockstep_sequence* sequence, const lockstep_token* tokens, size_t count) {
  const lockstep_request request{sequence, tokens, count};
  return lockstep_evaluate_batch(&request, 1);
}

lockstep_error* lockstep_evaluate_batch(const lockstep_request* requests, size_t count) {
  return guarded([&] { evaluate_requests(array_of(requests, count, "requests")); });
}

lockstep_error* lockstep_logits(lockstep_sequence* sequence, float* logits, size_t capacity) {
  return guarded([&] {
    const auto turn = required(sequence, "sequence")->model->take_turn();
    const std::span<float> room = room_in(logits, capacity, sequence->model->vocabulary_size(), "logits");
    std::ranges::copy(last_logits(*sequence), room.begin());
  });
}

lockstep_sampling lockstep_default_sampling(const lockstep_model* model) {
  return convert_sampling<lockstep_sampling>(model ? model->shared->sampling() : SamplingOptions());
}

lockstep_error* lockstep_sample(lockstep_sequence* sequence, const lockstep_sampling* sampling, const float* logits,
                                size_t count, lockstep_token* token) {
  return guarded([&] {
    SharedModel& model = *required(sequence, "sequence")->model;
    Token& drawn = *required(token, "token");
    const SamplingOptions options = sampling ? convert_sampling<SamplingOptions>(*sampling) : model.sampling();
    Sampler sampler = blame_argument([&] { return Sampler(options); });
    std::span<const float> row = array_of(logits, count, "logits");
    if (logits != nullptr && count != model.vocabulary_size()) {
      refuse(LOCKSTEP_BAD_ARGUMENT, "there are {} logits for a vocabulary of {}", count, model.vocabulary_size());
    }
    const auto turn = model.take_turn();
    if (logits == nullptr) row = last_logits(*sequence);
    drawn =
        blame_argument([&] { return sampler.sample(row.first(model.drawable_tokens()), sequence->state.tokens()); });
  });
}
