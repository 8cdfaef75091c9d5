#pragma once

#include "cluster/division.h"
#include "cluster/remote_rank.h"
#include "model/relay.h"
#include "planner/stage_placement.h"

namespace lockstep {

// Another rank, and its part of the model.
struct RemoteStage {
  RemoteRank* rank;
  Stage stage;
  StageReport report;
};

// Rank 0's placement. A batch goes through the ranks in pieces, one behind the other, and comes back to the output
// head.
class Pipeline : public StagePlacement<Relay> {
 public:
  struct Tuning {
    double pass_cost;   // as pass_cost_in_tokens()
    int extra_threads;  // for each rank, above its usual number
  };

  Pipeline(std::unique_ptr<SplitPlacement> own, Mailbox& mailbox, std::vector<RemoteStage> others, Tuning tuning);
  ~Pipeline() override;

  Device& state_device(int layer) override;
  std::string arithmetic(int layer) override;
  bool prepare_some() override;

  void start_loading(CacheTypes cache_types) override;
  void finish_loading(const Model& model) override;
  void prepare_experts(const std::function<void()>& prepare_own) override;
  int processes() const override { return mailbox_.ranks(); }
  void launch(std::span<const Run> runs, const Pass::LogitsSink& sink, const Pass::LayerObserver& observer) override;
  bool land() override;

 private:
  using SharedSink = std::shared_ptr<Pass::LogitsSink>;  // of all pieces of a launch; empty once it has failed

  // A piece whose activations have left this rank.
  struct Flight {
    Flight(const Model& model, Piece sent, SharedSink receiver)
        : piece(std::move(sent)), head(model, piece.runs, model.layers()), sink(std::move(receiver)) {}
    bool owes_logits() const { return head.tokens() > 0 && *sink; }

    Piece piece;
    Pass head;
    SharedSink sink;
  };

  void send_off(const Piece& piece, const SharedSink& sink, const Pass::LayerObserver& observer);
  void order_layers(std::span<const Run> runs);
  void land_oldest();

  Mailbox& mailbox_;
  std::vector<RemoteStage> others_;
  Tuning tuning_;
  const Model* model_ = nullptr;
  std::map<int, std::string> arithmetics_;  // by layer of the others
  bool others_prepare_ = false;
  std::deque<std::unique_ptr<Flight>> flights_;
};

}  // namespace lockstep
