#include "model/window_attention.h"

#include <cmath>

#include "model/slices.h"

namespace lockstep {

WindowShape read_window_shape(const Settings& settings) {
  const int64_t row = settings.count("attention.key_length");
  const WindowShape shape{.heads = settings.count("attention.head_count"),
                          .row = row,
                          .rotary = settings.count("rope.dimension_count", {}, row),
                          .window = settings.count("attention.sliding_window"),
                          .query_rank = settings.count("attention.q_lora_rank"),
                          .output_groups = settings.count("attention.output_group_count"),
                          .output_rank = settings.count("attention.output_lora_rank")};
  settings.require(settings.count("attention.value_length", row) == row, "attention.value_length",
                   "must equal the key length");
  settings.require(settings.count("attention.head_count_kv", 1) == 1, "attention.head_count_kv", "must be 1");
  settings.require(shape.heads * row % shape.output_groups == 0, "attention.output_group_count",
                   "must divide the heads' outputs evenly");
  return shape;
}

void store_rotated(Pass& pass, int stream, std::span<const Pass::Slot> slots, View rows, View angles) {
  pass.device().rotate(rows.last_columns(angles.width), {angles, Pairing::Adjacent});
  pass.device().store(rows, pass.append(stream, slots));
}

WindowAttention::WindowAttention(const Weights& weights, const WindowShape& shape, int64_t width, QueryNorm query_norm)
    : shape_(shape),
      to_row_(weights.linear("attn_kv", width, shape.row)),
      row_norm_(weights.norm("attn_kv_a_norm", shape.row)),
      window_(weights.stream({.name = "window",
                              .kind = StreamSpec::Kind::Window,
                              .type = weights.cache_types().keys,
                              .width = shape.row,
                              .reach = shape.window - 1})),
      to_latent_(weights.linear("attn_q_a", width, shape.query_rank)),
      latent_norm_(weights.norm("attn_q_a_norm", shape.query_rank)),
      to_queries_(weights.linear("attn_q_b", shape.query_rank, shape.heads * shape.row)),
      head_norm_(query_norm == QueryNorm::EachHead ? std::optional(weights.plain_norm()) : std::nullopt),
      sinks_(weights.vector("attn_sinks", {shape.heads})),
      output_down_(weights.linear("attn_output_a", shape.heads * shape.row / shape.output_groups, shape.output_rank,
                                  shape.output_groups)),
      output_up_(weights.linear("attn_output_b", shape.output_groups * shape.output_rank, width)) {}

void WindowAttention::write_window(Pass& pass, View x, View angles) const {
  const SlotRange owing = pass.owing(window_);
  if (owing.count == 0) return;
  const Scratch::Scope scope(pass.device().scratch());
  const View rows = pass.project(to_row_, owing.of(x));
  pass.normalise(rows, row_norm_);
  store_rotated(pass, window_, pass.slots(owing), rows, owing.of(angles));
}

View WindowAttention::query_latent(Pass& pass, View x) const {
  const View latent = pass.project(to_latent_, x);
  pass.normalise(latent, latent_norm_);
  return latent;
}

View WindowAttention::attend(Pass& pass, View query_latent, View angles, const CachedRows& history,
                             IndexView selection) const {
  Device& device = pass.device();
  const View y = pass.allocate(1, output_up_.matrix.rows);
  const CachedRows window = pass.visible(window_);
  for_each_slice(pass, pass.all_slots(), [&](SlotRange slice) {
    const View queries = pass.project(to_queries_, slice.of(query_latent)).as_heads(shape_.heads);
    if (head_norm_) pass.normalise(queries, *head_norm_);
    device.rotate(queries.last_columns(shape_.rotary), {slice.of(angles), Pairing::Adjacent});

    const View attended = device.scratch().view(slice.count, shape_.heads, shape_.row);
    device.attend({.queries = queries,
                   .scale = 1 / std::sqrt(static_cast<float>(shape_.row)),
                   .history = history.empty() ? CachedRows{window.type, window.width} : slice.of(history),
                   .window = slice.of(window),
                   .selection = selection.width == 0 ? IndexView{} : slice.of(selection),
                   .sinks = sinks_.data()},
                  attended);
    // The values were rotated too, being the keys.
    device.rotate(attended.last_columns(shape_.rotary), {slice.of(angles), Pairing::Adjacent, true});
    pass.project(output_up_, pass.project(output_down_, attended.as_heads(shape_.output_groups)).joined(), slice.of(y));
  });
  return y;
}

}  // namespace lockstep
