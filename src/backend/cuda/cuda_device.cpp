#include "backend/cuda/cuda_device.h"

#include "backend/cuda/experts.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/timeline.h"

namespace lockstep {
namespace {

// Tensor cores round differently from one generation to the next, and code for sm_75 splits their sums differently.
std::string arithmetic_of_current_card(int index) {
  const int major = gpu::card_attribute(index, cudaDevAttrComputeCapabilityMajor);
  const int minor = gpu::card_attribute(index, cudaDevAttrComputeCapabilityMinor);
  const bool runs_older_code = major >= 8 && gpu::kernel_architecture() < 80;
  return "cuda-sm" + std::to_string(10 * major + minor) + (runs_older_code ? "-as-sm75" : "");
}

class CudaDevice : public Accelerator {
 public:
  explicit CudaDevice(int index)
      : queue_(index, *this),
        copy_stream_(gpu::make_stream()),
        operations_(queue_.stream()),
        copies_(copy_stream_.get()),
        arithmetic_(arithmetic_of_current_card(index)) {}

  ~CudaDevice() override { cudaStreamSynchronize(copy_stream_.get()); }

  std::string name() const override { return "CUDA" + std::to_string(queue_.card()); }
  std::string arithmetic() const override { return arithmetic_; }

  Buffer allocate(int64_t bytes) override {
    allocated_since_copy_ = true;
    return queue().allocate(bytes);
  }
  void upload(const void* host, void* to, int64_t bytes) override { queue().upload(host, to, bytes); }
  void download(const void* from, void* host, int64_t bytes) override { queue().download(from, host, bytes); }
  void copy_bytes(const void* from, void* to, int64_t bytes) override { queue().copy(from, to, bytes); }
  void synchronise() override {
    queue().synchronise();
    gpu::check(cudaStreamSynchronize(copy_stream_.get()), "copying");
  }
  Scratch& scratch() override { return queue_.scratch(); }

  Matrix load_matrix(const MatrixSource& source) override {
    const int64_t bytes = packed_bytes(source.type, source.columns, source.rows);
    Matrix matrix{source.type, source.columns, source.rows, source.groups, allocate(source.groups * bytes)};
    gpu::upload_packed(queue_, source, matrix.data.get(), bytes);
    return matrix;
  }
  std::unique_ptr<Experts> load_experts(const ExpertSources& sources) override {
    return gpu::load_resident_experts(queue(), sources);
  }

  void multiply(View x, std::span<const Product> products) override { gpu::multiply(queue(), x, products); }
  void copy(View from, View to) override { gpu::copy(queue(), from, to); }
  void add(View from, View to) override { gpu::add(queue(), from, to); }
  void normalise(View x, const Norm& norm, View out) override { gpu::normalise(queue(), x, norm, out); }
  void rotate(View x, const Rotation& rotation) override { gpu::rotate(queue(), x, rotation); }
  void swiglu(View gate, View up, float limit) override { gpu::swiglu(queue(), gate, up, limit); }
  void route(View logits, const Routing& routing, IndexView chosen, View weights) override {
    gpu::route(queue(), logits, routing, chosen, weights);
  }
  void store(View x, const CachedRows& rows) override { gpu::store(queue(), x, rows); }
  void attend(const Attention& attention, View out) override { gpu::attend(queue(), attention, out); }
  void select(const Indexing& indexing, IndexView selection) override { gpu::select(queue(), indexing, selection); }
  void pool(const Pooling& pooling, View out) override { gpu::pool(queue(), pooling, out); }
  void stream_coefficients(View logits, const StreamMixing& mixing) override {
    gpu::stream_coefficients(queue(), logits, mixing);
  }
  void read_streams(View streams, View coefficients, View out) override {
    gpu::read_streams(queue(), streams, coefficients, out);
  }
  void write_streams(View y, View coefficients, View streams) override {
    gpu::write_streams(queue(), y, coefficients, streams);
  }
  void add_engram(View memory, const float* gate, float epsilon, View streams) override {
    gpu::add_engram(queue(), memory, gate, epsilon, streams);
  }

  Mark mark(Queue which) override { return {which, timeline(which).mark()}; }
  bool reached(Mark mark) override { return timeline(mark.queue).reached(mark.serial); }
  void wait(Mark mark) override { timeline(mark.queue).wait(mark.serial); }
  void hold(Queue which, Mark mark) override { timeline(mark.queue).hold(timeline(which).stream(), mark.serial); }

  Buffer allocate_pinned(int64_t bytes) override {
    queue_.select();
    return gpu::allocate_pinned(bytes);
  }

  Buffer pin(std::span<std::byte> host) override {
    queue_.select();
    if (cudaHostRegister(host.data(), host.size(), cudaHostRegisterPortable) == cudaSuccess) {
      return {host.data(), cudaHostUnregister};
    }
    cudaGetLastError();
    return nullptr;
  }

  void start_upload(const void* host, void* to, int64_t bytes) override {
    // New memory exists from a moment in the operations' stream, before which it may still be someone else's.
    if (std::exchange(allocated_since_copy_, false)) hold(Queue::Copies, mark(Queue::Operations));
    gpu::check(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, timeline(Queue::Copies).stream()), "copying");
  }

  void run_experts(const ExpertLayout& layout, std::span<const ExpertJob> jobs, View x, View out) override {
    gpu::run_experts(queue(), layout, jobs, x, out);
  }
  void combine(const ExpertRows& rows, View out) override { gpu::combine(queue(), rows, out); }

 private:
  gpu::Queue& queue() { return queue_.select(); }

  gpu::Timeline& timeline(Queue which) {
    queue_.select();
    return which == Queue::Operations ? operations_ : copies_;
  }

  gpu::Queue queue_;
  gpu::StreamHandle copy_stream_;
  gpu::Timeline operations_;
  gpu::Timeline copies_;
  std::string arithmetic_;
  bool allocated_since_copy_ = false;
};

}  // namespace

std::unique_ptr<Accelerator> make_cuda_device(int index) { return std::make_unique<CudaDevice>(index); }

}  // namespace lockstep
