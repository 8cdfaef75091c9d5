#pragma once

#include "model/rotary.h"

namespace lockstep {

struct CompressorShape {
  int64_t ratio;  // tokens for each row
  int64_t row;    // its width
  TensorType type;
  bool overlapped = false;     // a row also pools the group before its own
  bool position_bias = false;  // the pooling logits depend on a token's place in its group
};

// Pools each group of tokens into one row of a history.
class Compressor {
 public:
  // The tensors are `name` followed by _kv, _gate, _ape and _norm.
  Compressor(const Weights& weights, const std::string& name, const CompressorShape& shape, int64_t width);

  // The groups that a pass finishes.
  struct Groups {
    std::vector<Pass::Slot> slots;  // the last token of each
    View latents;                   // normalised, not yet rotated
    View angles;                    // of the first token of each
  };

  int rows() const { return rows_; }  // the stream

  // Takes in the attention's input. The caller must then write() the groups.
  Groups pool(Pass& pass, View x, const Rotary& rotary) const;
  void write(Pass& pass, const Groups& groups) const;  // rotates the latents in place

 private:
  void write_pending(Pass& pass, View x) const;

  CompressorShape shape_;
  Linear to_values_;
  Linear to_logits_;  // these three are not needed for a ratio of 1
  Vector position_bias_;
  int pending_ = -1;
  NormWeights norm_;
  int rows_;
};

}  // namespace lockstep
