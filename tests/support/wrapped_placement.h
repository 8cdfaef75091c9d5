#pragma once

#include "backend/forwarding_device.h"
#include "support/models.h"

namespace lockstep::test {

// The host's placement, with one layer, or all, run through a ForwardingDevice of type Wrapper.
template <class Wrapper>
class WrappedPlacement : public Placement {
 public:
  static constexpr int kAllLayers = -1;

  explicit WrappedPlacement(int layer = kAllLayers, int threads = 1)
      : inner_(host_placement(threads)), wrapper_(inner_->device(0)), layer_(layer) {}

  Device& device(int layer) override {
    return layer_ == kAllLayers || layer == layer_ ? wrapper_ : inner_->device(layer);
  }
  std::unique_ptr<Experts> load_experts(int layer, const ExpertSources& sources) override {
    return inner_->load_experts(layer, sources);
  }

 private:
  std::unique_ptr<Placement> inner_;
  Wrapper wrapper_;
  int layer_;
};

}  // namespace lockstep::test
