#include "sampling/candidates.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int64_t kScanBlock = 32;

constexpr auto kLikelier = [](const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
};

// False for NaN too. The fixed length and the lack of branches let the compiler vectorise it.
bool block_is_at_most(const float* logits, float bar) {
  int32_t all = -1;
#pragma GCC unroll 8
  for (int64_t i = 0; i < kScanBlock; ++i) all &= logits[i] <= bar ? -1 : 0;
  return all != 0;
}

// Leaves the least likely of those kept at the back.
void cut_to(std::vector<Candidate>& candidates, int64_t count) {
  std::nth_element(candidates.begin(), candidates.begin() + count - 1, candidates.end(), kLikelier);
  candidates.resize(count);
}

}  // namespace

Mass mass_of(float log_ratio) {
  // Below this the product is under 1, and the exponential not worth its time.
  if (log_ratio < -28) return 0;
  return static_cast<int64_t>(std::exp(log_ratio) * 0x1p40f);
}

std::vector<Candidate> likeliest(std::span<const float> logits, int64_t count) {
  const int64_t size = std::ssize(logits);
  std::vector<Candidate> candidates;
  float bar = -kInfinity;  // `count` earlier tokens reach it, so a later one has to pass it
  for (int64_t start = 0; start < size; start += kScanBlock) {
    const int64_t end = std::min(start + kScanBlock, size);
    if (end - start == kScanBlock && block_is_at_most(&logits[start], bar)) continue;
    for (int64_t id = start; id < end; ++id) {
      if (logits[id] <= bar) continue;
      if (!std::isfinite(logits[id])) fail("cannot sample: the logit of token {} is {}", id, logits[id]);
      candidates.push_back({static_cast<Token>(id), logits[id]});
    }
    if (std::ssize(candidates) >= 2 * count) {
      cut_to(candidates, count);
      bar = candidates.back().logit;
    }
  }
  if (candidates.empty()) fail("cannot sample: every token is ruled out");
  if (std::ssize(candidates) > count) cut_to(candidates, count);
  std::ranges::sort(candidates, {}, &Candidate::token);
  return candidates;
}

void keep_nucleus(std::vector<Candidate>& candidates, float top_logit, Mass wanted) {
  // A bisection for the last one to keep, which orders only the half that holds it.
  std::vector<Candidate> ranked = candidates;
  auto low = ranked.begin();
  auto high = ranked.end();
  while (high - low > 1) {
    const auto middle = low + (high - low) / 2;
    std::nth_element(low, middle, high, kLikelier);
    Mass likelier_half = 0;
    for (auto it = low; it != middle; ++it) likelier_half += mass_of(it->logit - top_logit);
    if (likelier_half >= wanted) {
      high = middle;
    } else {
      wanted -= likelier_half;
      low = middle;
    }
  }
  std::erase_if(candidates, [last = *low](const Candidate& candidate) { return kLikelier(last, candidate); });
}

}  // namespace lockstep
