#include "backend/cpu/experts.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/products.h"

namespace lockstep {
namespace {

int64_t panel_bytes_per_row(const ExpertLayout& layout) {
  const int64_t gate = ProductBatch::token_bytes(layout.gate.type, layout.width);
  const int64_t up = layout.up.type == layout.gate.type ? 0 : ProductBatch::token_bytes(layout.up.type, layout.width);
  return std::max(gate + up, ProductBatch::token_bytes(layout.down.type, layout.hidden));
}

int64_t hidden_stride(const ExpertLayout& layout) { return round_up(layout.hidden, 16) * 2 + 16; }

// Cuts jobs to panels, and calls run(panels, rows) for each run of them that has at most `most_rows` rows.
template <class Run>
void for_each_wave(std::span<const ExpertJob> jobs, int64_t most_rows, const Run& run) {
  std::vector<ExpertJob> wave;
  int64_t rows = 0;
  for (const ExpertJob& job : jobs) {
    for_each_panel(std::ssize(job.tokens), [&](int64_t first, int64_t count) {
      if (rows + count > most_rows) {
        run(std::span(wave), rows);
        wave.clear();
        rows = 0;
      }
      wave.push_back({job.weights, job.tokens.subspan(first, count), job.first_row + first, job.expert});
      rows += count;
    });
  }
  if (rows > 0) run(std::span(wave), rows);
}

// `space` has expert_scratch_bytes(rows).
void run_wave(CpuDevice& device, const ExpertLayout& layout, std::span<const ExpertJob> wave, int64_t rows, View x,
              View out, std::byte* space, const Errand& errand = {}) {
  const int64_t stride = hidden_stride(layout);
  const View gate{reinterpret_cast<float*>(space), rows, 1, layout.hidden, stride, layout.hidden};
  View up = gate;
  up.data += round_up(layout.hidden, 16);
  ProductBatch batch(device, space + rows * stride * sizeof(float));

  int64_t row = 0;
  std::span<const int32_t> prepared;  // in decoding, every expert has the same token
  ProductBatch::Panel for_gate{};
  ProductBatch::Panel for_up{};
  for (const ExpertJob& job : wave) {
    const int64_t count = std::ssize(job.tokens);
    if (!std::ranges::equal(job.tokens, prepared)) {
      prepared = job.tokens;
      for_gate = batch.add_input(layout.gate.type, x, prepared);
      for_up = layout.up.type == layout.gate.type ? for_gate : batch.add_input(layout.up.type, x, prepared);
    }
    batch.add_product(for_gate, job.weights + layout.gate.offset, gate.token_range(row, count));
    batch.add_product(for_up, job.weights + layout.up.offset, up.token_range(row, count));
    row += count;
  }
  batch.run(errand);

  row = 0;
  for (const ExpertJob& job : wave) {
    const int64_t count = std::ssize(job.tokens);
    const ProductBatch::Panel input =
        batch.add_gated_input(layout.down.type, gate.token_range(row, count), up.token_range(row, count), layout.limit);
    batch.add_product(input, job.weights + layout.down.offset, out.token_range(job.first_row, count));
    row += count;
  }
  batch.run();
  if (device.expert_watcher()) device.expert_watcher()(wave, x, gate);
}

class CpuExperts : public Experts {
 public:
  CpuExperts(CpuDevice& device, std::shared_ptr<HostExperts> experts) : device_(device), host_(std::move(experts)) {}

  void prepare() override { host_->prepare(); }

  void mix(View x, IndexView chosen, View weights, View out) override {
    mix_beside(x, chosen, weights, out, [] {});
  }

  void mix_beside(View x, IndexView chosen, View weights, View out, const std::function<void()>& other_work) override {
    if (x.tokens == 0) return other_work();
    const ExpertStep step(chosen, host_->count(), x.tokens * chosen.width);
    device_.for_each(out.tokens, out.width, [&](int64_t t) { std::fill_n(out.at(t), out.width, 0.0f); });
    Errand pending = other_work;
    host_->begin_step(step.rows_by_expert(), x.tokens);
    host_->fetch(step.waves()[0], pending, [&](ExpertShares shares) { add_experts(shares, x, weights, out); });
    if (pending) pending();
  }

 private:
  // Experts ascend, which is each token's slot order, so a wave's rows can be added as soon as it ends.
  void add_experts(ExpertShares shares, View x, View weights, View out) {
    const ExpertLayout& layout = host_->layout();
    std::vector<ExpertJob> jobs;
    row_tokens_.clear();
    row_weights_.clear();
    for (const ExpertShare& share : shares) {
      jobs.push_back({host_->expert(share.expert), share.tokens, std::ssize(row_tokens_), share.expert});
      row_tokens_.append_range(share.tokens);
      for (size_t i = 0; i < share.tokens.size(); ++i)
        row_weights_.push_back(weights.at(share.tokens[i])[share.slots[i]]);
    }
    device_.work().bytes += static_cast<double>(std::ssize(jobs) * layout.bytes);

    const Scratch::Scope scope(device_.scratch());
    const int64_t most_rows = std::min(std::ssize(row_tokens_), expert_wave_rows(layout));
    const View results = device_.scratch().view(most_rows, 1, layout.width);
    auto* space = device_.scratch().take<std::byte>(expert_scratch_bytes(layout, most_rows));
    for_each_wave(jobs, most_rows, [&](std::span<ExpertJob> wave, int64_t rows) {
      const int64_t first = wave[0].first_row;
      for (ExpertJob& job : wave) job.first_row -= first;
      run_wave(device_, layout, wave, rows, x, results, space);
      add_rows(results.token_range(0, rows), first, out);
    });
  }

  // A token may own several of the rows, so threads divide the columns.
  void add_rows(View results, int64_t first_row, View out) {
    const int64_t piece = std::max<int64_t>(128, round_up(ceil_div(out.width, device_.workers().threads()), 16));
    device_.for_each(ceil_div(out.width, piece), results.tokens * piece, [&](int64_t index) {
      const int64_t start = index * piece;
      for (int64_t row = 0; row < results.tokens; ++row) {
        device_.row_kernels().add_scaled(results.at(row) + start, row_weights_[first_row + row],
                                         std::min(piece, out.width - start),
                                         out.at(row_tokens_[first_row + row]) + start);
      }
    });
  }

  CpuDevice& device_;
  std::shared_ptr<HostExperts> host_;
  std::vector<int32_t> row_tokens_;  // of the rows at hand, by expert
  std::vector<float> row_weights_;
};

}  // namespace

int64_t expert_wave_rows(const ExpertLayout& layout) {
  constexpr int64_t kResultBytes = 4 << 20;  // so that a wave's arrays stay in the last cache
  return std::clamp<int64_t>(kResultBytes / (layout.width * 4), kPanelTokens, 16 * kPanelTokens);
}

int64_t expert_scratch_bytes(const ExpertLayout& layout, int64_t rows) {
  return std::min(rows, expert_wave_rows(layout)) * (hidden_stride(layout) * 4 + panel_bytes_per_row(layout));
}

void run_experts_on_cpu(CpuDevice& device, const ExpertLayout& layout, std::span<const ExpertJob> jobs, View x,
                        View out, Errand errand) {
  int64_t total = 0;
  for (const ExpertJob& job : jobs) total += std::ssize(job.tokens);
  if (total == 0) return errand ? errand() : void();
  device.work().bytes += static_cast<double>(std::ssize(jobs) * layout.bytes);
  const Scratch::Scope scope(device.scratch());
  auto* space = device.scratch().take<std::byte>(expert_scratch_bytes(layout, total));
  for_each_wave(jobs, expert_wave_rows(layout), [&](std::span<ExpertJob> wave, int64_t rows) {
    run_wave(device, layout, wave, rows, x, out, space, std::exchange(errand, nullptr));
  });
}

std::unique_ptr<Experts> make_cpu_experts(CpuDevice& device, std::shared_ptr<HostExperts> experts) {
  return std::make_unique<CpuExperts>(device, std::move(experts));
}

}  // namespace lockstep
