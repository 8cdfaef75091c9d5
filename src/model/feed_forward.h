#pragma once

#include <cmath>
#include <optional>

#include "model/pass.h"

namespace lockstep {

// down · (silu(min(gate · x, limit)) ⊙ clamp(up · x, -limit, limit))
class GatedMlp {
 public:
  // The tensors are ffn_gate, ffn_up and ffn_down, each followed by `suffix`.
  GatedMlp(const Weights& weights, const std::string& suffix, int64_t width, int64_t hidden, float limit = INFINITY);

  void apply(Pass& pass, View x, View out) const;

 private:
  Linear gate_;
  Linear up_;
  Linear down_;
  float limit_;
};

struct ExpertShape {
  int64_t count;
  int64_t used;
  int64_t hidden;
  int64_t shared = 0;  // experts that every token uses, kept as one wide one
  Routing routing;     // without its bias, which is a tensor
  bool needs_bias = false;
  float limit = INFINITY;
  float shared_limit = INFINITY;
};

// Reads expert_count, expert_used_count and expert_feed_forward_length.
ExpertShape read_expert_shape(const Settings& settings, std::optional<int64_t> default_hidden = {});

// Routed experts, and the shared ones if there are any.
class MixtureOfExperts {
 public:
  MixtureOfExperts(const Weights& weights, int64_t width, const ExpertShape& shape);

  // `preselected` is [tokens, 1, used] in a layer whose experts follow from the token ids, and is put in order.
  void apply(Pass& pass, View x, View out, IndexView preselected = {}) const;

 private:
  Linear router_;
  Vector bias_;
  Routing routing_;
  int64_t used_;
  std::shared_ptr<Experts> experts_;
  std::optional<GatedMlp> shared_;
};

// The second half of a pre-norm block, dense or routed: residual += f(norm(residual)).
class FeedForwardBlock {
 public:
  FeedForwardBlock(const Weights& weights, int64_t width, int64_t hidden);
  FeedForwardBlock(const Weights& weights, int64_t width, const ExpertShape& shape);

  void apply(Pass& pass) const;

 private:
  NormWeights norm_;
  std::optional<GatedMlp> dense_;
  std::optional<MixtureOfExperts> routed_;
};

}  // namespace lockstep
