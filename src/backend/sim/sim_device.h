#pragma once

#include "backend/accelerator.h"
#include "backend/sim/sim_memory.h"

namespace lockstep {

class CpuDevice;

// An accelerator for machines that have none: the CPU's kernels behind separate, limited memory and late queues. It
// tests our logic, and says nothing about a real card or about speed. Its kernels' temporaries are not in its memory.
class SimDevice : public Accelerator {
 public:
  SimDevice(const std::string& name, int64_t capacity, uint64_t seed, int threads = 1);
  ~SimDevice() override;

  const SimMemory& memory() const { return memory_; }

  std::string name() const override { return name_; }
  std::string arithmetic() const override;

  Buffer allocate(int64_t bytes) override { return memory_.allocate(bytes); }
  void upload(const void* host, void* to, int64_t bytes) override;
  void download(const void* from, void* host, int64_t bytes) override;
  void copy_bytes(const void* from, void* to, int64_t bytes) override;
  void synchronise() override { queues_.drain(); }
  Scratch& scratch() override { return scratch_; }

  Matrix load_matrix(const MatrixSource& source) override;
  std::unique_ptr<Experts> load_experts(const ExpertSources& sources) override;

  void multiply(View x, std::span<const Product> products) override;
  void copy(View from, View to) override;
  void add(View from, View to) override;
  void normalise(View x, const Norm& norm, View out) override;
  void rotate(View x, const Rotation& rotation) override;
  void swiglu(View gate, View up, float limit) override;
  void route(View logits, const Routing& routing, IndexView chosen, View weights) override;
  void store(View x, const CachedRows& rows) override;
  void attend(const Attention& attention, View out) override;
  void select(const Indexing& indexing, IndexView selection) override;
  void pool(const Pooling& pooling, View out) override;
  void stream_coefficients(View logits, const StreamMixing& mixing) override;
  void read_streams(View streams, View coefficients, View out) override;
  void write_streams(View y, View coefficients, View streams) override;
  void add_engram(View memory, const float* gate, float epsilon, View streams) override;

  Mark mark(Queue queue) override { return queues_.mark(queue); }
  bool reached(Mark mark) override { return queues_.reached(mark); }
  void wait(Mark mark) override { queues_.wait(mark); }
  void hold(Queue queue, Mark mark) override;
  Buffer allocate_pinned(int64_t bytes) override { return memory_.allocate_pinned(bytes); }
  Buffer pin(std::span<std::byte> host) override;
  void start_upload(const void* host, void* to, int64_t bytes) override;
  void run_experts(const ExpertLayout& layout, std::span<const ExpertJob> jobs, View x, View out) override;
  void combine(const ExpertRows& rows, View out) override;

 private:
  class OwnExperts;

  // Queues (kernels_->*operation)(arguments...), whose addresses are already the host's.
  template <class Operation, class... Arguments>
  void queue(Operation operation, Arguments... arguments);
  void queue_work(std::function<void()> work) { queues_.add(Queue::Operations, std::move(work)); }
  template <class... Arguments>
  auto reach(const Arguments&... arguments) const {
    return memory_.reach(arguments...);
  }
  std::byte* reach_bytes(const void* address, int64_t bytes) const;

  std::string name_;
  std::unique_ptr<CpuDevice> kernels_;
  SimQueues queues_;
  SimMemory memory_;
  Scratch scratch_{*this};
};

}  // namespace lockstep
