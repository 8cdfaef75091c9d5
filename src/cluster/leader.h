#pragma once

#include "cluster/pipeline.h"

namespace lockstep {

// Rank 0, which runs the command: it divides the layers, and has the others plan and load theirs.
class Leader : public OtherProcesses {
 public:
  explicit Leader(Mailbox& mailbox);

  // An Error unless all ranks have these sources and this model. It notes a line for each.
  Plan plan(const Gguf& file, const PlanOptions& options, const NoteSink& note) override;
  void refit_experts(const Workload& workload) override;
  std::unique_ptr<Placement> join(std::unique_ptr<LivePlacement> own, const Plan& plan) override;
  std::vector<StateBudget> state_budgets() const override;

  // Ends the others' work_for_leader().
  void dismiss();

 private:
  struct Member {
    std::string machine;
    int64_t memory;
  };

  std::vector<Member> meet(const Gguf& file, const MachineChoice& machine);
  Plan agree_on_workload(const Gguf& file, PlanOptions options, const NoteSink& note);

  Mailbox& mailbox_;
  std::deque<RemoteRank> ranks_;  // from rank 1 on
  WeightSizes sizes_;
  std::vector<Stage> stages_;  // from rank 0 on
  std::vector<RemoteStage> others_;
  int usual_threads_ = 0;
};

}  // namespace lockstep
