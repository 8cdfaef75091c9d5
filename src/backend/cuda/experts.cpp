#include "backend/cuda/experts.h"

#include "backend/cuda/kernels.h"

namespace lockstep::gpu {
namespace {

bool takes_single_tokens(const ExpertLayout& layout) {
  return fits_single_tokens(layout.gate.type, layout.width) && fits_single_tokens(layout.up.type, layout.width) &&
         fits_single_tokens(layout.down.type, layout.hidden);
}

// Joining spares a launch of 2 microseconds. On an H100, larger experts lost more than that to the wider blocks.
bool is_worth_joining(const ExpertLayout& layout) { return layout.bytes <= 16 << 20; }

// A batch's expert lies at weights + group * group_bytes. With `slot_weights`, `out` gets each token's sum.
void compute_rows(Queue& queue, const ExpertLayout& layout, const std::byte* weights, int64_t group_bytes,
                  const InputRows& rows, Batches batches, View out, View slot_weights = {}) {
  const Scratch::Scope scope(queue.scratch());
  const auto target = [&](ExpertLayout::Part part, View to) { return Target{weights + part.offset, group_bytes, to}; };
  const Target gate = target(layout.gate, queue.scratch().view(rows.tokens, 1, layout.hidden));
  const Target up = target(layout.up, queue.scratch().view(rows.tokens, 1, layout.hidden));
  const auto width = static_cast<int>(layout.width);
  const bool alike = layout.gate.type == layout.up.type;
  const bool gated =
      alike && batches.size == 1 && is_worth_joining(layout) && fits_single_tokens(layout.gate.type, width, 2);
  if (alike) {
    multiply(queue, rows, batches,
             {layout.gate.type, width, 2, {gate, up}, gated ? Joint::Gated : Joint::None, layout.limit});
  } else {
    multiply(queue, rows, batches, {layout.gate.type, width, 1, {gate}});
    multiply(queue, rows, batches, {layout.up.type, width, 1, {up}});
  }
  if (!gated) swiglu(queue, gate.out, up.out, layout.limit);
  batches.settled = true;
  const Joint joint = slot_weights.data != nullptr ? Joint::Summed : Joint::None;
  multiply(queue, {gate.out, rows.tokens}, batches,
           {layout.down.type, static_cast<int>(layout.hidden), 1, {target(layout.down, out)}, joint, 0, slot_weights});
}

class ResidentExperts : public Experts {
 public:
  ResidentExperts(Queue& queue, const ExpertSources& sources)
      : queue_(queue), layout_(sources), count_(sources.gate.groups), weights_(queue.allocate(count_ * layout_.bytes)) {
    upload_packed(queue, sources.gate, weights_.get() + layout_.gate.offset, layout_.bytes);
    upload_packed(queue, sources.up, weights_.get() + layout_.up.offset, layout_.bytes);
    upload_packed(queue, sources.down, weights_.get() + layout_.down.offset, layout_.bytes);
  }

  void mix(View x, IndexView chosen, View weights, View out) override {
    queue_.select();
    const int64_t slice = mixed_tokens(layout_, chosen.width).items();
    for (int64_t first = 0; first < x.tokens; first += slice) {
      const int64_t count = std::min(slice, x.tokens - first);
      mix_slice(x.token_range(first, count), chosen.token_range(first, count), weights.token_range(first, count),
                out.token_range(first, count));
    }
  }

 private:
  void mix_slice(View x, IndexView chosen, View weights, View out) {
    const Scratch::Scope scope(queue_.scratch());
    const int64_t rows = x.tokens * chosen.width;
    // Sorting pays once tokens meet in the experts.
    const bool singly = rows <= std::max(count_, 2 * chosen.width) && takes_single_tokens(layout_);
    const SortedRows sorted = singly ? SortedRows{{.count = rows, .size = 1, .chosen = chosen}, nullptr, {}}
                                     : sort_by_expert(queue_, chosen, count_);
    const InputRows input{x, rows, sorted.tokens, static_cast<int>(chosen.width)};
    const bool fills_the_card = x.tokens * tile_count(layout_.width) >= queue_.multiprocessors();
    if (singly && is_worth_joining(layout_) && fills_the_card &&
        fits_single_tokens(layout_.down.type, layout_.hidden, chosen.width))
      return compute_rows(queue_, layout_, weights_.get(), layout_.bytes, input, sorted.batches, out, weights);
    const View results = queue_.scratch().view(rows, 1, layout_.width);
    compute_rows(queue_, layout_, weights_.get(), layout_.bytes, input, sorted.batches, results);
    combine(queue_, {results, {}, sorted.places, weights, false}, out);
  }

  Queue& queue_;
  ExpertLayout layout_;
  int64_t count_;
  Buffer weights_;
};

}  // namespace

std::unique_ptr<Experts> load_resident_experts(Queue& queue, const ExpertSources& sources) {
  return std::make_unique<ResidentExperts>(queue, sources);
}

void run_experts(Queue& queue, const ExpertLayout& layout, std::span<const ExpertJob> jobs, View x, View out) {
  if (jobs.empty()) return;
  int64_t rows = 0;
  for (const ExpertJob& job : jobs) rows += std::ssize(job.tokens);
  const int size = rows <= 2 * std::ssize(jobs) && takes_single_tokens(layout) ? 1 : kManyTokens;
  const int64_t slice = expert_rows(layout, 0).items();

  // A batch's group is its expert's distance in bytes from the first job's.
  std::vector<Batch> batches;
  std::vector<int32_t> tokens;
  int64_t first_row = jobs[0].first_row;
  const auto run_slice = [&] {
    if (tokens.empty()) return;
    const Scratch::Scope scope(queue.scratch());
    const int64_t count = std::ssize(tokens);
    const auto [list, sources] = queue.upload(batches, tokens);
    compute_rows(queue, layout, jobs[0].weights, 1, {x, count, sources}, {std::ssize(batches), size, list},
                 out.token_range(first_row, count));
    first_row += count;
    batches.clear();
    tokens.clear();
  };
  for (const ExpertJob& job : jobs) {
    for (std::span<const int32_t> left = job.tokens; !left.empty();) {
      const int64_t count = std::min<int64_t>({size, std::ssize(left), slice});
      if (std::ssize(tokens) + count > slice) run_slice();
      batches.push_back(
          {job.weights - jobs[0].weights, static_cast<int32_t>(tokens.size()), static_cast<int32_t>(count)});
      tokens.insert(tokens.end(), left.begin(), left.begin() + count);
      left = left.subspan(count);
    }
  }
  run_slice();
}

}  // namespace lockstep::gpu
