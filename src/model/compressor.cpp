#include "model/compressor.h"

#include "model/window_attention.h"

namespace lockstep {

Compressor::Compressor(const Weights& weights, const std::string& name, const CompressorShape& shape, int64_t width)
    : shape_(shape),
      norm_(weights.norm(name + "_norm", shape.row)),
      rows_(weights.stream({.name = name + ".rows", .type = shape.type, .width = shape.row, .group = shape.ratio})) {
  const int64_t values = shape.overlapped ? 2 * shape.row : shape.row;
  to_values_ = weights.linear(name + "_kv", width, values);
  if (shape.ratio == 1) return;
  to_logits_ = weights.linear(name + "_gate", width, values);
  if (shape.position_bias) position_bias_ = weights.vector(name + "_ape", {values, shape.ratio});
  pending_ = weights.stream({.name = name + ".pending",
                             .kind = StreamSpec::Kind::Pending,
                             .type = TensorType::F32,
                             .width = 2 * values,
                             .group = shape.ratio,
                             .reach = shape.overlapped ? shape.ratio : 0});
}

void Compressor::write_pending(Pass& pass, View x) const {
  const SlotRange owing = pass.owing(pending_);
  if (owing.count == 0) return;
  const Scratch::Scope scope(pass.device().scratch());
  const int64_t values = to_values_.matrix.rows;
  const View rows = pass.device().scratch().view(owing.count, 1, 2 * values);
  pass.multiply(owing.of(x), std::array{&to_values_, &to_logits_},
                std::array{rows.columns(0, values), rows.last_columns(values)});
  pass.device().store(rows, pass.append(pending_, pass.slots(owing)));
}

Compressor::Groups Compressor::pool(Pass& pass, View x, const Rotary& rotary) const {
  const bool pools = shape_.ratio > 1;
  if (pools) write_pending(pass, x);

  const SlotRange owing = pass.owing(rows_);
  if (owing.count == 0) return {};
  Groups groups;
  std::vector<int64_t> first_positions;
  for (const Pass::Slot slot : pass.slots(owing)) {
    if (pools && !pass.owes(rows_, slot)) continue;
    groups.slots.push_back(slot);
    first_positions.push_back(slot.position + 1 - shape_.ratio);
  }
  groups.angles = rotary.angles(pass, first_positions);
  groups.latents = pass.device().scratch().view(std::ssize(groups.slots), 1, shape_.row);
  if (pools) {
    pass.device().pool({pass.visible(pending_, groups.slots), shape_.ratio, shape_.overlapped, position_bias_.data()},
                       groups.latents);
  } else {
    pass.project(to_values_, owing.of(x), groups.latents);
  }
  pass.normalise(groups.latents, norm_);
  return groups;
}

void Compressor::write(Pass& pass, const Groups& groups) const {
  if (!groups.slots.empty()) store_rotated(pass, rows_, groups.slots, groups.latents, groups.angles);
}

}  // namespace lockstep
