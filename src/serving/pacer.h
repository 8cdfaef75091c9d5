#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

// Divides each step among the running requests, so that none waits long for another's prompt.
class Pacer {
 public:
  struct Demand {
    int64_t tokens;
    bool is_generating;
  };

  Pacer(int64_t chunk_tokens, double shared_step_seconds)
      : chunk_tokens_(chunk_tokens), shared_step_seconds_(shared_step_seconds) {}

  // How many tokens each gets, which may be none.
  std::vector<int64_t> divide(std::span<const Demand> demands) const;
  void record(int64_t prompt_tokens, double seconds);

 private:
  // With fewer, a step's fixed costs would leave a prompt next to no progress.
  static constexpr int64_t kLeastPromptTokens = 16;

  int64_t chunk_tokens_;
  double shared_step_seconds_;
  int64_t timely_tokens_ = kLeastPromptTokens;  // of prompts, in a step of about that time
};

}  // namespace lockstep
