#include "cluster/pipeline.h"

#include "cluster/lent_pass.h"

namespace lockstep {
namespace {

// A rank holds an observed piece's residuals after all its layers at once.
constexpr int64_t kObservedPieceTokens = 32;
// Keeps the widest model's message under MPI's limit of 2 GiB.
constexpr int64_t kMostPieceTokens = 4096;

Pass::Slot in_launch(const Piece& piece, Pass::Slot slot) { return {piece.first_run + slot.run, slot.position}; }

}  // namespace

Pipeline::Pipeline(std::unique_ptr<SplitPlacement> own, Mailbox& mailbox, std::vector<RemoteStage> others,
                   Tuning tuning)
    : StagePlacement(std::move(own)), mailbox_(mailbox), others_(std::move(others)), tuning_(tuning) {}

Pipeline::~Pipeline() {
  for (; !flights_.empty(); flights_.pop_front()) receive_activations(mailbox_, nullptr);
  for (const RemoteStage& other : others_) {
    other.rank->order(Order::Unload);
    other.rank->flush();
  }
}

Device& Pipeline::state_device(int layer) {
  for (const RemoteStage& other : others_) {
    if (other.stage.holds(layer)) return other.rank->memory(other.report.state_devices[layer]);
  }
  return StagePlacement::state_device(layer);
}

std::string Pipeline::arithmetic(int layer) {
  return holds(layer) ? StagePlacement::arithmetic(layer) : arithmetics_.at(layer);
}

bool Pipeline::prepare_some() {
  if (!std::exchange(others_prepare_, true)) {
    for (const RemoteStage& other : others_) {
      other.rank->order(Order::PrepareWhenIdle);
      other.rank->flush();
    }
  }
  return StagePlacement::prepare_some();
}

void Pipeline::start_loading(CacheTypes cache_types) {
  assert(model_ == nullptr);
  for (const RemoteStage& other : others_) {
    other.rank->ask(Order::Load).numbers(tuning_.extra_threads, cache_types.keys, cache_types.values);
    other.rank->flush();
  }
}

void Pipeline::finish_loading(const Model& model) {
  model_ = &model;
  for (const RemoteStage& other : others_) {
    MessageReader reply = other.rank->reply();
    for (int layer = other.stage.first; layer < other.stage.end; ++layer) arithmetics_[layer] = reply.text();
  }
}

void Pipeline::prepare_experts(const std::function<void()>& prepare_own) {
  for (const RemoteStage& other : others_) {
    other.rank->ask(Order::PrepareExperts);
    other.rank->flush();
  }
  prepare_own();
  for (const RemoteStage& other : others_) other.rank->reply();
}

void Pipeline::launch(std::span<const Run> runs, const Pass::LogitsSink& sink, const Pass::LayerObserver& observer) {
  const int64_t best = best_piece_tokens(runs, processes(), tuning_.pass_cost);
  const auto shared_sink = std::make_shared<Pass::LogitsSink>(sink);
  try {
    for (const Piece& piece :
         cut_into_pieces(runs, observer ? kObservedPieceTokens : std::min(best, kMostPieceTokens))) {
      // With this one, each other rank has a piece at work and one more waits, which evens out their pace.
      while (std::ssize(flights_) > processes()) land_oldest();
      const auto to_observer = [&](Pass::Slot slot, int layer, std::span<const float> residual) {
        observer(in_launch(piece, slot), layer, residual);
      };
      send_off(piece, shared_sink, observer ? Pass::LayerObserver(to_observer) : nullptr);
    }
  } catch (...) {
    *shared_sink = nullptr;
    throw;
  }
}

void Pipeline::send_off(const Piece& piece, const SharedSink& sink, const Pass::LayerObserver& observer) {
  Pass pass(*model_, piece.runs);
  pass.begin();
  for (int layer = 0; layer < stage().end; ++layer) pass.run_layer(observer);

  flights_.push_back(std::make_unique<Flight>(*model_, piece, sink));
  for (const RemoteStage& other : others_) order_pass(*other.rank, *model_, other.stage, piece.runs, bool(observer));
  try {
    order_layers(piece.runs);
    send_activations(mailbox_, &pass);
  } catch (...) {
    send_activations(mailbox_, nullptr);
    for (const RemoteStage& other : others_) order_end_of_pass(*other.rank);
    throw;
  }
  for (const RemoteStage& other : others_) order_end_of_pass(*other.rank);
  if (!observer) return;

  std::vector<MessageReader> observations;  // all are taken first, since the observer may throw
  observations.reserve(others_.size());
  for (const RemoteStage& other : others_) observations.push_back(other.rank->reply());
  for (MessageReader& message : observations) deliver_observations(message, observer);
}

void Pipeline::order_layers(std::span<const Run> runs) {
  for (const RemoteStage& other : others_) {
    for (int layer = other.stage.first; layer < other.stage.end; ++layer) {
      if (std::ranges::all_of(runs, [&](const Run& run) { return run.schedule->input_from(layer) >= run.end; })) return;
      order_layer(*other.rank, *model_, layer, runs);
    }
  }
}

bool Pipeline::land() {
  const auto owing = std::ranges::find_if(flights_, [](const auto& flight) { return flight->owes_logits(); });
  if (owing == flights_.end()) return false;
  const SharedSink sink = (*owing)->sink;
  const auto is_awaited = [&](const auto& flight) { return flight->sink == sink && flight->owes_logits(); };
  try {
    while (std::ranges::any_of(flights_, is_awaited)) land_oldest();
  } catch (...) {
    *sink = nullptr;  // also if it was an earlier piece that threw
    throw;
  }
  return true;
}

void Pipeline::land_oldest() {
  const std::unique_ptr<Flight> flight = std::move(flights_.front());
  flights_.pop_front();
  try {
    if (!receive_activations(mailbox_, flight->owes_logits() ? &flight->head : nullptr) || !flight->owes_logits())
      return;
    flight->head.finish([&](Pass::Slot slot, std::span<const float> logits) {
      (*flight->sink)(in_launch(flight->piece, slot), logits);
    });
  } catch (...) {
    *flight->sink = nullptr;
    throw;
  }
}

}  // namespace lockstep
