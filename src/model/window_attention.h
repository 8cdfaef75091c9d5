#pragma once

#include "model/pass.h"

namespace lockstep {

struct WindowShape {
  int64_t heads;
  int64_t row;  // the width of a row, which is every head's key and value
  int64_t rotary;
  int64_t window;
  int64_t query_rank;
  int64_t output_groups;
  int64_t output_rank;
};

WindowShape read_window_shape(const Settings& settings);

// Turns the last columns of each row by its angles, and writes the rows that `slots` owe the stream.
void store_rotated(Pass& pass, int stream, std::span<const Pass::Slot> slots, View rows, View angles);

// The attention of V4 and V4.1: one softmax, with a sink, over a sliding window and some rows of a history.
class WindowAttention {
 public:
  enum class QueryNorm { None, EachHead };

  WindowAttention(const Weights& weights, const WindowShape& shape, int64_t width, QueryNorm query_norm);

  // `x` is the sublayer's input in these two.
  void write_window(Pass& pass, View x, View angles) const;
  View query_latent(Pass& pass, View x) const;

  // The sublayer's output. A selection without columns leaves the whole history visible.
  View attend(Pass& pass, View query_latent, View angles, const CachedRows& history = {},
              IndexView selection = {}) const;

 private:
  WindowShape shape_;
  Linear to_row_;
  NormWeights row_norm_;
  int window_;
  Linear to_latent_;
  NormWeights latent_norm_;
  Linear to_queries_;
  std::optional<NormWeights> head_norm_;
  Vector sinks_;
  Linear output_down_;  // a matrix for each group of heads
  Linear output_up_;
};

}  // namespace lockstep
