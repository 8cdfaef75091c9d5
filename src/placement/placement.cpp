#include "placement/placement.h"

namespace lockstep {
namespace {

class SingleDevice : public Placement {
 public:
  explicit SingleDevice(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  Device& device(int /*layer*/) override { return *device_; }
  std::unique_ptr<Experts> load_experts(int /*layer*/, const ExpertSources& sources) override {
    return device_->load_experts(sources);
  }

 private:
  std::unique_ptr<Device> device_;
};

}  // namespace

std::unique_ptr<Placement> place_on(std::unique_ptr<Device> device) {
  return std::make_unique<SingleDevice>(std::move(device));
}

}  // namespace lockstep
