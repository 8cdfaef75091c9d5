#pragma once

#include <array>
#include <set>

#include "backend/accelerator.h"

namespace lockstep {

// The kernels that a model takes from one device, where they depend on a type or a shape.
struct KernelUse {
  struct AttentionShape {
    TensorType key_type;
    TensorType value_type;
    int64_t heads;
    int64_t key_width;
    int64_t value_width;
    int64_t groups;  // 0 where a row is both key and value
    bool windowed;
    bool selective;

    auto operator<=>(const AttentionShape&) const = default;
  };
  using ExpertTypes = std::array<TensorType, 3>;  // gate, up, down

  std::set<TensorType> matrices;
  std::set<ExpertTypes> whole_experts;
  std::set<ExpertTypes> divided_experts;
  std::set<AttentionShape> attention;
  std::set<std::pair<int64_t, int64_t>> indexers;  // heads and key width
};

// Runs those kernels and all the light ones on small random inputs, on both devices. Throws an Error at the first
// that differs: in any bit for quantised products and experts, and by more than rounding for the rest.
void check_kernels(Accelerator& device, Device& cpu, const KernelUse& use);

}  // namespace lockstep
