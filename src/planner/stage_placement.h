#pragma once

#include "placement/split_placement.h"
#include "planner/counting_device.h"

namespace lockstep {

// One process's devices under the layers of its stage, and under the others one that loads nothing.
template <class Base = Placement>
class StagePlacement : public Base {
 public:
  explicit StagePlacement(std::unique_ptr<SplitPlacement> own) : own_(std::move(own)) {}

  const SplitPlacement& own() const { return *own_; }
  const Stage& stage() const { return own_->layout().stage; }

  bool is_rehearsal() const override { return own_->is_rehearsal(); }
  bool holds(int layer) const override { return stage().holds(layer); }
  Device& device(int layer) override { return holds(layer) ? own_->device(layer) : absent_; }
  Device& state_device(int layer) override { return holds(layer) ? own_->state_device(layer) : absent_; }
  std::string arithmetic(int layer) override { return own_->arithmetic(layer); }
  std::unique_ptr<Experts> load_experts(int layer, const ExpertSources& sources) override {
    return holds(layer) ? own_->load_experts(layer, sources) : absent_.load_experts(sources);
  }
  bool prepare_some() override { return own_->prepare_some(); }

 private:
  std::unique_ptr<SplitPlacement> own_;
  AbsentDevice absent_;
};

}  // namespace lockstep
