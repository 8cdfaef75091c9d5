#pragma once

#include <span>
#include <vector>

#include "backend/view.h"

namespace lockstep {

// The memory that a step of divided experts takes, which follows from its shape alone.
struct StepShape {
  StepShape(int64_t tokens, int64_t used, int64_t width, int64_t wave_limit);

  int64_t tokens;
  int64_t used;
  int64_t width;
  int64_t wave_rows;
  int64_t turns;  // the CPU fills one buffer of rows while the accelerator reads the last

  int64_t input_width() const { return width + round_up(used, 16); }  // a token's x, then its choice
  int64_t turn_floats() const { return wave_rows * width + round_up(tokens * used, 16); }  // rows, then places
  int64_t pinned_bytes() const { return 4 * (tokens * input_width() + turns * turn_floats()); }
  int64_t device_floats() const { return std::max(wave_rows * width, tokens * input_width()); }  // input, then rows
};

// One expert and the tokens that chose it.
struct ExpertShare {
  int32_t expert;
  std::span<const int32_t> tokens;
  std::span<const int32_t> slots;  // beside `tokens`
};

// A step's routing, turned from tokens to experts and cut into waves. Experts ascend through the waves, as they do
// through a token's slots, so that summing wave after wave keeps the order of Experts::mix.
class ExpertStep {
 public:
  ExpertStep(IndexView chosen, int64_t experts, int64_t wave_rows);  // `chosen` is in host memory
  ExpertStep(const ExpertStep&) = delete;
  ExpertStep& operator=(const ExpertStep&) = delete;

  std::span<const int64_t> rows_by_expert() const { return rows_; }
  std::span<const int32_t> experts() const { return experts_; }  // those with rows
  std::span<const std::vector<ExpertShare>> waves() const { return waves_; }

 private:
  std::vector<int64_t> rows_;
  std::vector<int32_t> experts_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> slots_;
  std::vector<std::vector<ExpertShare>> waves_;
};

}  // namespace lockstep
