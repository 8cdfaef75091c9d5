#include "model/hyper_connection.h"

#include "model/slices.h"

namespace lockstep {

int64_t read_stream_count(const Settings& settings) {
  return settings.count("hyper_connection.count", {}, kMostStreams);
}

View embed_as_streams(Pass& pass, const Tensor& embedding, int64_t streams) {
  const View residual = pass.allocate(streams, embedding.columns());
  const Scratch::Scope scope(pass.device().scratch());
  View repeated = pass.embed(embedding);
  repeated.heads = streams;
  repeated.head_stride = 0;
  pass.device().copy(repeated, residual);
  return residual;
}

View read_streams(Pass& pass, View coefficients) {
  const View mixed = pass.allocate(1, pass.residual().width);
  pass.device().read_streams(pass.residual(), coefficients, mixed);
  return mixed;
}

View read_streams(Pass& pass, View coefficients, const NormWeights& norm) {
  const View x = read_streams(pass, coefficients);
  pass.normalise(x, norm);
  return x;
}

void write_streams(Pass& pass, View y, View coefficients) {
  pass.device().write_streams(y, coefficients, pass.residual());
}

HyperConnection::HyperConnection(const Weights& weights, const std::string& name, int64_t width, Use use)
    : norm_(weights.plain_norm()) {
  constexpr int64_t kMostIterations = 1000;
  const Settings& settings = weights.settings();
  const int64_t streams = read_stream_count(settings);
  const int64_t count = use == Use::ReadOnly ? streams : streams * (streams + 2);
  to_logits_ = weights.linear(name + "_fn", streams * width, count);
  bias_ = weights.vector(name + "_base", {count});
  gains_ = weights.vector(name + "_scale", {use == Use::ReadOnly ? 1 : 3});
  mixing_ = {.streams = streams,
             .gains = gains_.data(),
             .bias = bias_.data(),
             .sinkhorn_iterations = settings.count("hyper_connection.sinkhorn_iterations", {}, kMostIterations),
             .epsilon = static_cast<float>(settings.real("hyper_connection.epsilon"))};
}

View HyperConnection::coefficients(Pass& pass) const {
  const View out = pass.allocate(1, coefficient_count());
  coefficients(pass, out);
  return out;
}

void HyperConnection::coefficients(Pass& pass, View out) const {
  for_each_slice(pass, pass.all_slots(), [&](SlotRange slice) {
    pass.project(to_logits_, pass.normalised(slice.of(pass.residual()).joined(), norm_), slice.of(out));
  });
  pass.device().stream_coefficients(out, mixing_);
}

}  // namespace lockstep
