#include "serving/pacer.h"

#include <algorithm>

#include "base/numbers.h"

namespace lockstep {

std::vector<int64_t> Pacer::divide(std::span<const Demand> demands) const {
  std::vector<int64_t> shares(demands.size());
  std::vector<size_t> readers;
  int64_t room = chunk_tokens_;
  for (size_t i = 0; i < demands.size(); ++i) {
    if (!demands[i].is_generating) readers.push_back(i);
    if (demands[i].is_generating && room > 0) room -= shares[i] = 1;
  }
  if (readers.empty()) return shares;

  std::ranges::stable_sort(readers, {}, [&](size_t i) { return demands[i].tokens; });
  int64_t unserved = std::ssize(readers);
  // With nobody generating, the step need only end when the shortest prompt does.
  const int64_t until_shortest = readers.size() == demands.size() ? demands[readers[0]].tokens * unserved : 0;
  room = std::min(room, std::max(timely_tokens_, until_shortest));
  for (const size_t i : readers) room -= shares[i] = std::min(demands[i].tokens, ceil_div(room, unserved--));
  return shares;
}

void Pacer::record(int64_t prompt_tokens, double seconds) {
  if (prompt_tokens < kLeastPromptTokens) return;
  const double timely = static_cast<double>(prompt_tokens) * shared_step_seconds_ / std::max(seconds, 1e-6);
  timely_tokens_ =
      std::max(kLeastPromptTokens, static_cast<int64_t>(std::min(timely, static_cast<double>(chunk_tokens_))));
}

}  // namespace lockstep
