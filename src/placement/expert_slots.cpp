#include "placement/expert_slots.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

constexpr float kHalfLifeTokens = 256;
// A long prompt says less about the next tokens than as many decoded ones.
constexpr int64_t kMostTokensOfAStep = 128;
// In standard deviations of a count. The holder is the lowest of many, so the lead must be large.
constexpr float kSignificantLead = 2.5f;

}  // namespace

ExpertSlots::ExpertSlots(int64_t experts, int64_t slots)
    : scores_(experts), in_step_(experts), slot_of_(experts, kNone), expert_in_(slots, kNone) {}

std::optional<int32_t> ExpertSlots::slot_of(int32_t expert) const {
  return slot_of_[expert] == kNone ? std::nullopt : std::optional(slot_of_[expert]);
}

void ExpertSlots::begin_step(std::span<const int64_t> rows, int64_t tokens) {
  const auto counted = static_cast<float>(std::min(tokens, kMostTokensOfAStep));
  const float kept = std::exp2(-counted / kHalfLifeTokens);
  const float row_weight = counted / static_cast<float>(tokens);
  for (size_t expert = 0; expert < rows.size(); ++expert) {
    const float score = scores_[expert] * kept + row_weight * static_cast<float>(rows[expert]);
    scores_[expert] = score < 1e-6f ? 0 : score;  // subnormals are slow
    in_step_[expert] = rows[expert] > 0;
  }
}

std::optional<int32_t> ExpertSlots::admit(int32_t expert, Price price) {
  const auto worth = [&](int32_t holder) {
    return holder == kNone ? -1 : in_step_[holder] ? INFINITY : scores_[holder];
  };
  const auto slot = std::ranges::min_element(expert_in_, {}, worth);
  if (slot == expert_in_.end()) return std::nullopt;
  if (*slot != kNone) {
    const float lead = price == Price::Upload ? kSignificantLead * std::sqrt(scores_[expert] + scores_[*slot]) : 0;
    if (scores_[expert] <= worth(*slot) + lead) return std::nullopt;
    slot_of_[*slot] = kNone;
  }
  *slot = expert;
  slot_of_[expert] = static_cast<int32_t>(slot - expert_in_.begin());
  return slot_of_[expert];
}

}  // namespace lockstep
