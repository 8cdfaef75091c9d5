#pragma once

#include "backend/device.h"

namespace lockstep {

// Does what another device does. A subclass overrides single operations.
class ForwardingDevice : public Device {
 public:
  explicit ForwardingDevice(Device& inner) : inner_(inner) {}

  std::string name() const override { return inner_.name(); }
  std::string arithmetic() const override { return inner_.arithmetic(); }
  Buffer allocate(int64_t bytes) override { return inner_.allocate(bytes); }
  void upload(const void* host, void* to, int64_t bytes) override { inner_.upload(host, to, bytes); }
  void download(const void* from, void* host, int64_t bytes) override { inner_.download(from, host, bytes); }
  void copy_bytes(const void* from, void* to, int64_t bytes) override { inner_.copy_bytes(from, to, bytes); }
  void synchronise() override { inner_.synchronise(); }
  Scratch& scratch() override { return inner_.scratch(); }
  Matrix load_matrix(const MatrixSource& source) override { return inner_.load_matrix(source); }
  std::unique_ptr<Experts> load_experts(const ExpertSources& sources) override { return inner_.load_experts(sources); }
  void multiply(View x, std::span<const Product> products) override { inner_.multiply(x, products); }
  void copy(View from, View to) override { inner_.copy(from, to); }
  void add(View from, View to) override { inner_.add(from, to); }
  void normalise(View x, const Norm& norm, View out) override { inner_.normalise(x, norm, out); }
  void rotate(View x, const Rotation& rotation) override { inner_.rotate(x, rotation); }
  void swiglu(View gate, View up, float limit) override { inner_.swiglu(gate, up, limit); }
  void route(View logits, const Routing& routing, IndexView chosen, View weights) override {
    inner_.route(logits, routing, chosen, weights);
  }
  void store(View x, const CachedRows& rows) override { inner_.store(x, rows); }
  void attend(const Attention& attention, View out) override { inner_.attend(attention, out); }
  void select(const Indexing& indexing, IndexView selection) override { inner_.select(indexing, selection); }
  void pool(const Pooling& pooling, View out) override { inner_.pool(pooling, out); }
  void stream_coefficients(View logits, const StreamMixing& mixing) override {
    inner_.stream_coefficients(logits, mixing);
  }
  void read_streams(View streams, View coefficients, View out) override {
    inner_.read_streams(streams, coefficients, out);
  }
  void write_streams(View y, View coefficients, View streams) override {
    inner_.write_streams(y, coefficients, streams);
  }
  void add_engram(View memory, const float* gate, float epsilon, View streams) override {
    inner_.add_engram(memory, gate, epsilon, streams);
  }

 private:
  Device& inner_;
};

}  // namespace lockstep
