#include "cluster/leader.h"

#include "base/error.h"
#include "state/fingerprint.h"

namespace lockstep {

Leader::Leader(Mailbox& mailbox) : mailbox_(mailbox) {
  for (int rank = 1; rank < mailbox.ranks(); ++rank) ranks_.emplace_back(mailbox, rank);
}

std::vector<Leader::Member> Leader::meet(const Gguf& file, const MachineChoice& machine) {
  for (RemoteRank& rank : ranks_) {
    rank.ask(Order::Introduce);
    rank.flush();
  }
  const Fingerprint own = fingerprint_of(file);
  std::vector<Member> members = {{machine_name(), lasting_memory(machine)}};
  for (RemoteRank& rank : ranks_) {
    MessageReader reply = rank.reply();
    if (const std::string version = reply.text(); version != version_text()) {
      fail("rank {} runs Lockstep {}, and rank 0 runs {}; build all ranks from the same sources", rank.rank(), version,
           version_text());
    }
    Fingerprint theirs{};
    reply.read(theirs[0], theirs[1]);
    const std::string path = reply.text();
    const Member& member = members.emplace_back(Member{reply.text(), reply.number()});
    if (theirs == own) continue;
    fail("rank {} has another model: {} on {} differs from {} in its weights or settings; give all ranks the same file",
         rank.rank(), path, member.machine, file.path().string());
  }
  return members;
}

// Each rank plans its stage as if alone, and the least context, chunk and sequences among them count.
Plan Leader::agree_on_workload(const Gguf& file, PlanOptions options, const NoteSink& note) {
  for (RemoteRank& rank : ranks_) {
    const Stage& stage = stages_[rank.rank()];
    MessageWriter& order = rank.ask(Order::Plan).numbers(stage.first, stage.end, stage.layers);
    write_workload(order.numbers(options.takes_fewer_sequences), options.workload());
    rank.flush();
  }
  options.others = nullptr;
  options.constraints.stage = stages_[0];
  Plan plan = options.plan(file, [&](const std::string& sentence) { note("rank 0: " + sentence); });
  if (!plan.refusal.empty()) plan.refusal = "rank 0: " + plan.refusal;
  for (RemoteRank& rank : ranks_) {
    const std::string prefix = fmt::format("rank {}: ", rank.rank());
    MessageReader reply = rank.reply();
    while (reply.number<bool>()) note(prefix + reply.text());
    const std::string refusal = reply.text();
    if (!refusal.empty()) plan.refusal.append(plan.refusal.empty() ? "" : "\n").append(prefix).append(refusal);
    for (int64_t* most : {&plan.workload.context_tokens, &plan.workload.chunk_tokens, &plan.workload.sequences})
      *most = std::min(*most, reply.number());
  }
  return plan;
}

Plan Leader::plan(const Gguf& file, const PlanOptions& options, const NoteSink& note) {
  const std::vector<Member> members = meet(file, options.machine);
  std::vector<int64_t> memories(members.size());
  std::ranges::transform(members, memories.begin(), &Member::memory);
  sizes_ = measure_weights(file, outline_model(file, options.cache_types));
  stages_ = divide_layers(sizes_, memories);
  usual_threads_ = options.thread_count();

  Plan plan = agree_on_workload(file, options, note);
  plan = lockstep::refit_experts(file, plan, plan.workload);
  refit_experts(plan.workload);
  for (int rank = 0; rank < mailbox_.ranks(); ++rank) {
    note(fmt::format("rank {}: layers {}-{}, {}{}, at {}", rank, stages_[rank].first, stages_[rank].end - 1,
                     rank == 0 ? "the output, " : "",
                     rank == 0 ? StageReport(plan).summary : others_[rank - 1].report.summary, members[rank].machine));
  }
  return plan;
}

void Leader::refit_experts(const Workload& workload) {
  others_.clear();
  for (RemoteRank& rank : ranks_) {
    write_workload(rank.ask(Order::Fit), workload);
    MessageReader reply = rank.reply();
    others_.push_back({&rank, stages_[rank.rank()], StageReport(reply)});
  }
}

std::unique_ptr<Placement> Leader::join(std::unique_ptr<LivePlacement> own, const Plan& plan) {
  bool is_in_ram = StageReport(plan).is_in_ram;
  for (const RemoteStage& other : others_) is_in_ram = is_in_ram && other.report.is_in_ram;
  const Pipeline::Tuning tuning{pass_cost_in_tokens(sizes_, is_in_ram), plan.machine.threads - usual_threads_};
  return std::make_unique<Pipeline>(std::move(own), mailbox_, others_, tuning);
}

std::vector<StateBudget> Leader::state_budgets() const {
  std::vector<StateBudget> budgets;
  for (const RemoteStage& other : others_) {
    for (int device = 0; device < std::ssize(other.report.rooms); ++device) {
      const auto [planned, spare] = other.report.rooms[device];
      if (planned > 0) budgets.push_back({&other.rank->memory(device), planned, spare});
    }
  }
  return budgets;
}

void Leader::dismiss() {
  for (RemoteRank& rank : ranks_) {
    rank.order(Order::Quit);
    rank.flush();
  }
}

}  // namespace lockstep
