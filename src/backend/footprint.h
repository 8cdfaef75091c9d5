#pragma once

#include "backend/packed_layout.h"
#include "backend/scratch.h"

namespace lockstep {

// The memory that one kind of device takes, known without having one. Only shapes and counts of the arguments are read.
// A matrix takes an allocation of its packed bytes, and a layer's experts one of ExpertLayout::bytes for each.
class Footprint {
 public:
  virtual ~Footprint() = default;

  virtual int64_t allocation(int64_t bytes) const { return bytes; }  // what Device::allocate really takes
  virtual int64_t fixed_bytes() const { return 0; }                  // of the device's memory, by being open
  virtual int64_t fixed_host_bytes() const { return 0; }

  // Each takes from `scratch` the most that the operation takes for arguments of this size or smaller.
  virtual void multiply(Scratch& /*scratch*/, View /*x*/, std::span<const Product> /*products*/) const {}
  virtual void attend(Scratch& /*scratch*/, const Attention& /*attention*/, View /*out*/) const {}
  virtual void select(Scratch& /*scratch*/, const Indexing& /*indexing*/, IndexView /*selection*/) const {}
  virtual void run_experts(Scratch& /*scratch*/, const ExpertLayout& /*layout*/, int64_t /*rows*/) const {}
  // Experts::mix, of the device's own experts.
  virtual void mix(Scratch& /*scratch*/, const ExpertLayout& /*layout*/, int64_t /*tokens*/, int64_t /*used*/) const {}
};

}  // namespace lockstep
