#include "quality/importance_collector.h"

#include <numeric>
#include <utility>

#include "backend/forwarding_device.h"
#include "base/error.h"
#include "base/finite.h"
#include "quality/tensor_roles.h"

namespace lockstep {
namespace {

// A task's share of the columns. Its sums stay in the first cache while the tokens go by.
constexpr int64_t kSummedColumns = 256;

void add_squares(const float* __restrict x, int64_t count, double* __restrict squares) {
  for (int64_t c = 0; c < count; ++c) squares[c] += static_cast<double>(x[c]) * x[c];
}

std::string layer_prefix(const std::string& name) { return name.substr(0, name.find('.', 4) + 1); }

bool makes_index_queries(const std::string& name) {
  return name.ends_with(".indexer.attn_q_b.weight") || name.ends_with(".indexer.proj.weight");
}

}  // namespace

class ImportanceCollector::WatchedDevice : public ForwardingDevice {
 public:
  WatchedDevice(ImportanceCollector& collector, Device& inner)
      : ForwardingDevice(inner), collector_(collector), device_(inner) {}

  Matrix load_matrix(const MatrixSource& source) override {
    Matrix matrix = device_.load_matrix(source);
    collector_.note_matrix(source, matrix);
    return matrix;
  }

  void multiply(View x, std::span<const Product> products) override {
    std::vector<Owner> owners;
    for (const Product& product : products) {
      const auto found = collector_.owners_.find(product.matrix->data.get());
      if (found == collector_.owners_.end() || std::ranges::contains(owners, found->second)) continue;
      owners.push_back(found->second);
      if (!owners.back().name.ends_with(".attn_kv_a_mqa.weight")) continue;
      expansion_ = collector_.file_.find(layer_prefix(owners.back().name) + "attn_kv_b.weight");
    }
    if (!owners.empty() && makes_index_queries(owners[0].name)) {
      query_inputs_.emplace_back(x, owners);
    } else {
      collector_.watch_input(device_, x, owners);
    }
    device_.multiply(x, products);
  }

  // Queries are also made for tokens that select nothing but lie between others that do. Which those are depends on the
  // pass, so they do not count.
  void select(const Indexing& indexing, IndexView selection) override {
    const auto selects = [&](int64_t token) { return indexing.keys.count(token) > selection.width; };
    for (const auto& [x, owners] : std::exchange(query_inputs_, {})) {
      assert(x.tokens == selection.tokens);
      for (int64_t first = 0, end = 0; first < x.tokens; first = end) {
        while (end < x.tokens && selects(end) == selects(first)) ++end;
        if (selects(first)) collector_.watch_input(device_, x.token_range(first, end - first), owners);
      }
    }
    device_.select(indexing, selection);
  }

  // An old file's attn_kv_b is absorbed here and never meets its input, the latent. That is what the layer stores
  // first.
  void store(View x, const CachedRows& rows) override {
    if (const Tensor* expansion = std::exchange(expansion_, nullptr)) {
      collector_.watch_input(device_, x.columns(0, expansion->columns()), {{expansion->name, 1}});
    }
    device_.store(x, rows);
  }

 private:
  ImportanceCollector& collector_;
  Device& device_;
  const Tensor* expansion_ = nullptr;
  std::vector<std::pair<View, std::vector<Owner>>> query_inputs_;  // of the next select()
};

class ImportanceCollector::WatchedExperts : public Experts {
 public:
  WatchedExperts(std::unique_ptr<Experts> inner, CpuDevice& cpu, Sums& input, Sums& hidden)
      : inner_(std::move(inner)), cpu_(cpu), input_(input), hidden_(hidden) {}

  void prepare() override { inner_->prepare(); }

  void mix(View x, IndexView chosen, View weights, View out) override {
    const int64_t before = rows_seen();
    cpu_.expert_watcher() = [this](std::span<const ExpertJob> jobs, View input, View hidden) {
      add_jobs(jobs, input, hidden);
    };
    inner_->mix(x, chosen, weights, out);
    cpu_.expert_watcher() = nullptr;
    if (rows_seen() - before != x.tokens * chosen.width) {
      fail("the experts of {} ran where their importance cannot be measured", hidden_.owners[0].name);
    }
  }

 private:
  int64_t rows_seen() const { return std::accumulate(input_.counts.begin(), input_.counts.end(), int64_t{0}); }

  void add_jobs(std::span<const ExpertJob> jobs, View x, View hidden) {
    for (const ExpertJob& job : jobs) {
      assert(job.expert >= 0);
      hidden_.counts[job.expert] = input_.counts[job.expert] += std::ssize(job.tokens);
    }
    const int64_t input_pieces = ceil_div(x.width, kSummedColumns);
    cpu_.for_each(input_pieces + ceil_div(hidden.width, kSummedColumns), hidden.tokens * kSummedColumns,
                  [&](int64_t piece) {
                    const bool is_input = piece < input_pieces;
                    Sums& sums = is_input ? input_ : hidden_;
                    const int64_t first = (is_input ? piece : piece - input_pieces) * kSummedColumns;
                    const int64_t count = std::min(kSummedColumns, sums.columns - first);
                    for (int64_t row = 0; const ExpertJob& job : jobs) {
                      double* squares = &sums.squares[job.expert * sums.columns + first];
                      for (const int32_t token : job.tokens) {
                        add_squares((is_input ? x.at(token) : hidden.at(row++)) + first, count, squares);
                      }
                    }
                  });
  }

  std::unique_ptr<Experts> inner_;
  CpuDevice& cpu_;
  Sums& input_;
  Sums& hidden_;
};

ImportanceCollector::ImportanceCollector(const Gguf& file, Placement& inner, CpuDevice& cpu, bool with_output)
    : file_(file), inner_(inner), cpu_(cpu), with_output_(with_output) {}

ImportanceCollector::~ImportanceCollector() { cpu_.expert_watcher() = nullptr; }

Device& ImportanceCollector::watched(Device& device) {
  std::unique_ptr<Device>& wrapper = devices_[&device];
  if (!wrapper) wrapper = std::make_unique<WatchedDevice>(*this, device);
  return *wrapper;
}

const Tensor& ImportanceCollector::tensor_of(const MatrixSource& source) const {
  const auto found = std::ranges::find_if(file_.tensors(), [&](const Tensor& tensor) {
    return source.data >= tensor.bytes.data() && source.data < std::to_address(tensor.bytes.end());
  });
  assert(found != file_.tensors().end());
  return *found;
}

// The two matrices that the loader makes of an attn_kv_b get the names that they have in a split file.
void ImportanceCollector::note_matrix(const MatrixSource& source, const Matrix& matrix) {
  Owner owner{loading_layer_ + "attn_k_b.weight", source.groups};
  if (source.mapped) {
    const Tensor& tensor = tensor_of(source);
    if (layer_of(tensor.name) < 0 && !with_output_) return;
    loading_layer_ = layer_prefix(tensor.name);
    owner = {tensor.name, tensor.shape[2]};
    if (tensor.name.ends_with(".attn_kv_b.weight")) owner = {loading_layer_ + "attn_v_b.weight", source.groups};
  }
  owners_[matrix.data.get()] = owner;
}

std::unique_ptr<Experts> ImportanceCollector::load_experts(int layer, const ExpertSources& sources) {
  const int64_t experts = sources.down.groups;
  const auto sums_for = [&](std::initializer_list<const MatrixSource*> matrices) -> Sums& {
    const int64_t columns = (*matrices.begin())->columns;
    Sums& sums =
        sums_.emplace_back(Sums{{}, columns, std::vector<double>(experts * columns), std::vector<int64_t>(experts)});
    for (const MatrixSource* matrix : matrices) {
      const Owner owner{tensor_of(*matrix).name, experts};
      if (!std::ranges::contains(sums.owners, owner)) sums.owners.push_back(owner);
    }
    return sums;
  };
  Sums& input = sums_for({&sources.gate, &sources.up});
  return std::make_unique<WatchedExperts>(inner_.load_experts(layer, sources), cpu_, input, sums_for({&sources.down}));
}

void ImportanceCollector::watch_input(Device& device, View x, const std::vector<Owner>& owners) {
  if (owners.empty() || x.tokens == 0) return;
  Sums*& sums = dense_sums_[owners];
  if (sums == nullptr) sums = &sums_.emplace_back(Sums{owners, x.width, std::vector<double>(x.heads * x.width), {0}});
  if (&device == &cpu_) return add_rows(x, *sums);

  constexpr int64_t kDownloadedFloats = 1 << 22;
  const int64_t step = ceil_div(kDownloadedFloats, x.token_stride);
  for (int64_t first = 0; first < x.tokens; first += step) {
    View piece = x.token_range(first, std::min(step, x.tokens - first));
    downloaded_.resize(piece.at(piece.tokens - 1, piece.heads - 1) + piece.width - piece.data);
    device.download(piece.data, downloaded_.data(), 4 * std::ssize(downloaded_));
    piece.data = downloaded_.data();
    add_rows(piece, *sums);
  }
}

void ImportanceCollector::add_rows(View x, Sums& sums) {
  const int64_t pieces = ceil_div(x.width, kSummedColumns);
  cpu_.for_each(x.heads * pieces, x.tokens * kSummedColumns, [&](int64_t index) {
    const int64_t head = index / pieces;
    const int64_t first = index % pieces * kSummedColumns;
    const int64_t count = std::min(kSummedColumns, x.width - first);
    for (int64_t t = 0; t < x.tokens; ++t)
      add_squares(x.at(t, head) + first, count, &sums.squares[head * x.width + first]);
  });
  sums.counts[0] += x.tokens;
}

Importance ImportanceCollector::importance() const {
  Importance importance;
  std::optional<std::pair<int64_t, std::string>> fault;  // the layer and the tensor
  for (const Sums& sums : sums_) {
    for (const auto& [name, matrices] : sums.owners) {
      // llama-quantize takes one importance for a tensor that stacks its heads' matrices in two dimensions.
      const size_t size = matrices * sums.columns;
      TensorImportance tensor{std::vector<float>(size), {sums.counts.begin(), sums.counts.end()}};
      for (size_t first = 0; first < sums.squares.size(); first += size) {
        for (size_t i = 0; i < size; ++i) tensor.sums[i] += static_cast<float>(sums.squares[first + i]);
      }
      const size_t stacked = sums.squares.size() / size;
      tensor.counts[0] *= static_cast<float>(stacked);
      const int64_t layer = layer_of(name) < 0 ? INT64_MAX : layer_of(name);
      if (!all_finite(tensor.sums) && (!fault || layer < fault->first)) fault = {layer, name};
      importance.add(name, tensor);
    }
  }
  if (fault) fail("the input of {} is not finite: that layer or the one before is damaged", fault->second);
  return importance;
}

int64_t ImportanceCollector::host_bytes(const Gguf& file) {
  int64_t columns = 0;
  for (const Tensor& tensor : file.tensors()) columns += tensor.columns() * tensor.shape[2];
  return columns * static_cast<int64_t>(sizeof(double) + sizeof(float));
}

}  // namespace lockstep
