#pragma once

// The residual of V4 and V4.1 is [tokens, streams, width]. Each sublayer reads a mix of the streams and writes to all.

#include "model/pass.h"

namespace lockstep {

int64_t read_stream_count(const Settings& settings);

// A residual whose streams all start as the tokens' embeddings.
View embed_as_streams(Pass& pass, const Tensor& embedding, int64_t streams);

// The residual's streams, mixed by the first of the coefficients.
View read_streams(Pass& pass, View coefficients);
// The same, normalised: a sublayer's input.
View read_streams(Pass& pass, View coefficients, const NormWeights& norm);
// Mixes the residual's streams and adds a sublayer's output to each.
void write_streams(Pass& pass, View y, View coefficients);

// Makes each token's coefficients, as StreamMixing lays them out, from its residual.
class HyperConnection {
 public:
  enum class Use { ReadAndWrite, ReadOnly };

  // The tensors are `name` followed by _fn, _base and _scale.
  HyperConnection(const Weights& weights, const std::string& name, int64_t width, Use use = Use::ReadAndWrite);

  int64_t coefficient_count() const { return to_logits_.matrix.rows; }
  View coefficients(Pass& pass) const;
  void coefficients(Pass& pass, View out) const;

 private:
  Linear to_logits_;
  Vector bias_;
  Vector gains_;
  StreamMixing mixing_;
  NormWeights norm_;
};

}  // namespace lockstep
