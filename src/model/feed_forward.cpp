#include "model/feed_forward.h"

namespace lockstep {
namespace {

ExpertSources expert_sources(const Weights& weights, int64_t width, const ExpertShape& shape) {
  const MatrixSource down = weights.source("ffn_down_exps", shape.hidden, width, shape.count);
  if (!weights.has("ffn_gate_up_exps")) {
    return {weights.source("ffn_gate_exps", width, shape.hidden, shape.count),
            weights.source("ffn_up_exps", width, shape.hidden, shape.count), down, shape.limit};
  }
  const MatrixSource fused = weights.source("ffn_gate_up_exps", width, 2 * shape.hidden, shape.count);
  return {some_rows(fused, 0, shape.hidden), some_rows(fused, shape.hidden, shape.hidden), down, shape.limit};
}

}  // namespace

GatedMlp::GatedMlp(const Weights& weights, const std::string& suffix, int64_t width, int64_t hidden, float limit)
    : gate_(weights.linear("ffn_gate" + suffix, width, hidden)),
      up_(weights.linear("ffn_up" + suffix, width, hidden)),
      down_(weights.linear("ffn_down" + suffix, hidden, width)),
      limit_(limit) {}

void GatedMlp::apply(Pass& pass, View x, View out) const {
  const Scratch::Scope scope(pass.device().scratch());
  const auto [gate, up] = pass.project_all(x, gate_, up_);
  pass.device().swiglu(gate, up, limit_);
  pass.project(down_, gate, out);
}

ExpertShape read_expert_shape(const Settings& settings, std::optional<int64_t> default_hidden) {
  const int64_t count = settings.count("expert_count");
  return {.count = count,
          .used = settings.count("expert_used_count", {}, count),
          .hidden = settings.count("expert_feed_forward_length", default_hidden)};
}

MixtureOfExperts::MixtureOfExperts(const Weights& weights, int64_t width, const ExpertShape& shape)
    : router_(weights.linear("ffn_gate_inp", width, shape.count)),
      routing_(shape.routing),
      used_(shape.used),
      experts_(weights.experts(expert_sources(weights, width, shape))) {
  const char* ending = weights.has("exp_probs_b") ? ".weight" : ".bias";
  if (shape.needs_bias || weights.has("exp_probs_b", ending))
    bias_ = weights.vector("exp_probs_b", {shape.count}, ending);
  routing_.bias = bias_.data();
  const Settings& settings = weights.settings();
  settings.require(settings.integer("expert_group_count", 0, kMostExpertGroups, 1) <= routing_.groups,
                   "expert_group_count", "asks for groups of experts, which this architecture does not have");
  settings.require(shape.shared > 0 || !weights.has("ffn_up_shexp"), "expert_shared_count",
                   "leaves out the shared experts that the file holds");
  if (shape.shared > 0) shared_.emplace(weights, "_shexp", width, shape.shared * shape.hidden, shape.shared_limit);
}

void MixtureOfExperts::apply(Pass& pass, View x, View out, IndexView preselected) const {
  const Scratch::Scope scope(pass.device().scratch());
  Routing routing = routing_;
  routing.preselected = preselected.data != nullptr;
  const IndexView chosen = routing.preselected ? preselected : pass.allocate(1, used_).bits_as<int32_t>();
  const View weights = pass.allocate(1, used_);
  pass.device().route(pass.project(router_, x), routing, chosen, weights);
  if (!shared_) return experts_->mix(x, chosen, weights, out);
  const View shared = pass.allocate(1, out.width);
  experts_->mix_beside(x, chosen, weights, out, [&] { shared_->apply(pass, x, shared); });
  pass.device().add(shared, out);
}

FeedForwardBlock::FeedForwardBlock(const Weights& weights, int64_t width, int64_t hidden)
    : norm_(weights.norm("ffn_norm", width)), dense_(std::in_place, weights, "", width, hidden) {}

FeedForwardBlock::FeedForwardBlock(const Weights& weights, int64_t width, const ExpertShape& shape)
    : norm_(weights.norm("ffn_norm", width)), routed_(std::in_place, weights, width, shape) {}

void FeedForwardBlock::apply(Pass& pass) const {
  const View x = pass.normalised(pass.residual(), norm_);
  const View y = pass.allocate(1, x.width);
  dense_ ? dense_->apply(pass, x, y) : routed_->apply(pass, x, y);
  pass.device().add(y, pass.residual());
}

}  // namespace lockstep
