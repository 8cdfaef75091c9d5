#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

namespace lockstep::test {

// Tokens that choose experts independently of each other. The expert of rank r, in a seeded order, is drawn in
// proportion to 1 / r^skew: 0 is uniform, and 1 is Zipf's law.
class RandomRouting {
 public:
  RandomRouting(int32_t experts, int64_t used, double skew, uint32_t seed) : used_(used), random_(seed) {
    std::vector<double> weights(experts);
    for (int32_t rank = 0; rank < experts; ++rank) weights[rank] = std::pow(rank + 1, -skew);
    std::ranges::shuffle(weights, random_);
    expert_ = {weights.begin(), weights.end()};
  }

  // [tokens, used], each token's distinct and ascending.
  std::vector<int32_t> draw(int64_t tokens) {
    std::vector<int32_t> chosen;
    while (std::ssize(chosen) < tokens * used_) {
      const auto own = chosen.end() - std::ssize(chosen) % used_;
      const int32_t expert = expert_(random_);
      if (!std::binary_search(own, chosen.end(), expert))
        chosen.insert(std::lower_bound(own, chosen.end(), expert), expert);
    }
    return chosen;
  }

 private:
  int64_t used_;
  std::mt19937 random_;
  std::discrete_distribution<int32_t> expert_;
};

}  // namespace lockstep::test
