#include "backend/host/host_device.h"

#include <cstring>

#include "backend/host/host_memory.h"

namespace lockstep {

Buffer HostDevice::allocate(int64_t bytes) { return allocate_host(bytes); }

void HostDevice::copy_bytes(const void* from, void* to, int64_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void HostDevice::copy(View from, View to) {
  for_each_head(to, [&](int64_t t, int64_t h) { std::memcpy(to.at(t, h), from.at(t, h), to.width * sizeof(float)); });
}

void HostDevice::add(View from, View to) {
  for_each_head(to, [&](int64_t t, int64_t h) { kernels_.add(from.at(t, h), to.width, to.at(t, h)); });
}

void HostDevice::normalise(View x, const Norm& norm, View out) {
  for_each_head(x, [&](int64_t t, int64_t h) { kernels_.normalise(x.at(t, h), x.width, norm, out.at(t, h)); });
}

void HostDevice::rotate(View x, const Rotation& rotation) {
  assert(rotation.angles.width == x.width && rotation.angles.tokens == x.tokens);
  for_each_head(x, [&](int64_t t, int64_t h) {
    kernels_.rotate(x.at(t, h), x.width, rotation.angles.at(t), rotation.pairing, rotation.inverse);
  });
}

void HostDevice::swiglu(View gate, View up, float limit) {
  for_each_head(gate, [&](int64_t t, int64_t h) { kernels_.swiglu(gate.at(t, h), up.at(t, h), gate.width, limit); });
}

void HostDevice::route(View logits, const Routing& routing, IndexView chosen, View weights) {
  for_each(logits.tokens, logits.width * chosen.width, [&](int64_t t) {
    kernels_.route(logits.at(t), logits.width, routing, chosen.at(t), weights.at(t), chosen.width);
  });
}

void HostDevice::store(View x, const CachedRows& rows) {
  assert(x.heads == 1 && x.width == rows.width && x.tokens == std::ssize(rows.ranges));
  const int64_t row_size = cached_row_bytes(rows.type, rows.width);
  for_each(x.tokens, x.width, [&](int64_t t) {
    if (rows.count(t) > 0) kernels_.encode(x.at(t), x.width, rows.type, rows.ranges[t].row(0, row_size));
  });
}

void HostDevice::pool(const Pooling& pooling, View out) {
  for_each(out.tokens, pooling.ratio * pooling.pending.width,
           [&](int64_t t) { kernels_.pool(pooling, pooling.pending.ranges[t], out.width, out.at(t)); });
}

void HostDevice::stream_coefficients(View logits, const StreamMixing& mixing) {
  for_each(logits.tokens, logits.width * mixing.sinkhorn_iterations,
           [&](int64_t t) { kernels_.stream_coefficients(logits.at(t), logits.width, mixing); });
}

void HostDevice::read_streams(View streams, View coefficients, View out) {
  for_each(streams.tokens, streams.heads * streams.width,
           [&](int64_t t) { kernels_.read_streams(streams.token_range(t, 1), coefficients.at(t), out.at(t)); });
}

void HostDevice::write_streams(View y, View coefficients, View streams) {
  for_each(streams.tokens, streams.heads * streams.width,
           [&](int64_t t) { kernels_.write_streams(y.at(t), coefficients.at(t), streams.token_range(t, 1)); });
}

void HostDevice::add_engram(View memory, const float* gate, float epsilon, View streams) {
  for_each(streams.tokens, streams.heads * streams.width,
           [&](int64_t t) { kernels_.add_engram(memory.token_range(t, 1), gate, epsilon, streams.token_range(t, 1)); });
}

}  // namespace lockstep
