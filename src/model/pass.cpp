#include "model/pass.h"

#include <utility>

#include "backend/transfer.h"
#include "model/table_rows.h"

namespace lockstep {
namespace {

// Bounds the logits held at once; 128 rows of DeepSeek's are 63 MiB.
constexpr int64_t kLogitRows = 128;

// How many rows pass through host memory at once. The heap would keep a larger buffer resident beside the planned
// memory.
int64_t host_rows(int64_t width, int64_t rows) {
  constexpr int64_t kHostFloats = 1 << 18;
  return std::min(rows, ceil_div(kHostFloats, width));
}

// Closes the gaps between the kept ranges of an array.
void compact(Device& device, std::span<const SlotRange> kept, int64_t total, View& array) {
  if (kept.size() <= 1 || array.width == 0) {
    array = array.token_range(kept.empty() ? 0 : kept[0].first, total);
    return;
  }
  const Scratch::Scope scope(device.scratch());
  constexpr int64_t kMovedTokens = 32;  // few enough that this is never a pass's peak of scratch
  const View moved = device.scratch().view(std::min(total, kMovedTokens), array.heads, array.width);
  int64_t filled = 0;
  for (const SlotRange& range : kept) {
    for (int64_t done = 0, count = 0; done < range.count; done += count, filled += count) {
      count = std::min(kMovedTokens, range.count - done);
      device.copy(array.token_range(range.first + done, count), moved.token_range(0, count));
      device.copy(moved.token_range(0, count), array.token_range(filled, count));
    }
  }
  array = array.token_range(0, total);
}

}  // namespace

Pass::Pass(const Model& model, std::span<const Run> runs, int first_layer)
    : model_(model), runs_(runs), layer_(first_layer) {
  for (int run = 0; run < std::ssize(runs); ++run) {
    const int64_t first = std::max(runs[run].first, runs[run].schedule->input_from(first_layer));
    for (int64_t position = first; position < runs[run].end; ++position) slots_.push_back({run, position});
  }
}

void Pass::run(const LogitsSink& sink, const LayerObserver& observer) {
  begin();
  while (layer_ < model_.layers()) run_layer(observer);
  finish(sink);
}

void Pass::begin() {
  resume();
  model_.architecture().begin(*this);
}

void Pass::resume() {
  enter(model_.placement().device(layer_));
  if (layer_ < model_.layers()) model_.architecture().prefetch(*this);
}

void Pass::run_layer(const LayerObserver& observer) {
  if (tokens() > 0) {
    enter(model_.placement().device(layer_));
    const Scratch::Scope scope(device_->scratch());
    model_.architecture().layer(*this, layer_);
    ranges_.clear();
    for (const Run& run : runs_) run.trim_tails(layer_);
    if (observer) deliver(residual(), 0, [&](Slot slot, std::span<const float> x) { observer(slot, layer_, x); });
  }
  ++layer_;
}

void Pass::finish(const LogitsSink& sink) {
  // Tables and experts were read from the file, and nothing made of them has left the pass yet.
  if (!is_rehearsal()) model_.file().require_unchanged();
  if (tokens() == 0 || (!sink && !is_rehearsal())) return;
  enter(model_.placement().device(model_.layers()));
  const View merged = model_.architecture().merged_residual(*this);
  for (int64_t first = 0; first < tokens(); first += kLogitRows) {
    const Scratch::Scope scope(device_->scratch());
    deliver(model_.logits(*this, merged.token_range(first, std::min(kLogitRows, tokens() - first))), first, sink);
  }
}

void Pass::deliver(View array, int64_t first_slot, const LogitsSink& sink) {
  assert(array.token_stride == array.heads * array.width);
  const int64_t piece = host_rows(array.token_stride, array.tokens);
  std::vector<float> values(piece * array.token_stride);
  for (int64_t t = 0; t < array.tokens; ++t) {
    if (t % piece == 0)
      device_->download(array.at(t), values.data(), 4 * std::min(piece, array.tokens - t) * array.token_stride);
    if (is_rehearsal()) return;
    sink(slots_[first_slot + t], std::span(values).subspan(t % piece * array.token_stride, array.token_stride));
  }
}

void Pass::enter(Device& device) {
  if (&device == device_) return;
  if (!std::ranges::contains(entered_, &device)) {
    entered_.push_back(&device);
    carried_scopes_.emplace_back(device.scratch());
  }
  Device* previous = std::exchange(device_, &device);
  for (View& array : carried_) array = transferred(*previous, array, device);
}

bool Pass::keep_outputs(std::initializer_list<View*> live) {
  const auto is_done = [&](Slot slot) { return !reaches(slot, layer_ + 1); };
  if (std::ranges::none_of(slots_, is_done)) return true;

  std::vector<SlotRange> kept;
  for (int64_t t = 0; t < tokens(); ++t) {
    if (is_done(slots_[t])) continue;
    if (kept.empty() || kept.back().first + kept.back().count < t) kept.push_back({t, 0});
    ++kept.back().count;
  }
  std::erase_if(slots_, is_done);
  for (View& array : carried_) compact(*device_, kept, tokens(), array);
  for (View* array : live) compact(*device_, kept, tokens(), *array);
  return tokens() > 0;
}

CachedRows Pass::rows(int stream, std::span<const Slot> slots, const RangeOf& range_of) {
  std::vector<RowRange>& ranges = ranges_.emplace_back();
  ranges.reserve(slots.size());
  const StreamSpec& spec = model_.streams()[stream];
  assert(spec.layer == layer_ || std::ranges::contains(spec.later_readers, layer_));
  Device& reader = model_.placement().state_device(layer_);
  const Stream* held = nullptr;
  for (int run = -1; const Slot slot : slots) {
    if (std::exchange(run, slot.run) != slot.run) held = &runs_[run].sequence->stream_on(reader, stream);
    const auto [first, end] = range_of(slot);
    ranges.push_back(held->range(first, end - first));
  }
  return {spec.type, spec.width, ranges};
}

bool Pass::owes(int stream, Slot slot) const {
  const StreamSpec& spec = model_.streams()[stream];
  const int64_t held = runs_[slot.run].sequence->stream(stream).end();
  return spec.rows_after(slot.position + 1) > std::max(held, spec.rows_after(slot.position));
}

SlotRange Pass::owing(int stream) const {
  return covering_range(tokens(), [&](int64_t token) { return owes(stream, slots_[token]); });
}

CachedRows Pass::append(int stream, std::span<const Slot> slots) {
  const StreamSpec& spec = model_.streams()[stream];
  assert(spec.layer == layer_);
  std::vector<int64_t> owed_from;
  for (const Run& run : runs_) {
    Stream& held = run.sequence->stream(stream);
    owed_from.push_back(held.end());
    held.extend(spec, spec.rows_after(run.end));
  }
  return rows(stream, slots, [&](Slot slot) {
    const int64_t end = spec.rows_after(slot.position + 1);
    return std::pair(std::clamp(owed_from[slot.run], spec.rows_after(slot.position), end), end);
  });
}

CachedRows Pass::visible(int stream, std::span<const Slot> slots) {
  const StreamSpec& spec = model_.streams()[stream];
  return rows(stream, slots, [&](Slot slot) {
    return std::pair(spec.first_needed(slot.position), spec.rows_after(slot.position + 1));
  });
}

View Pass::upload(std::span<const float> values, int64_t width) {
  const View array = device_->scratch().view(std::ssize(values) / width, 1, width);
  device_->upload(values.data(), array.data, static_cast<int64_t>(values.size_bytes()));
  return array;
}

View Pass::upload(int64_t rows, int64_t width, const std::function<std::vector<float>()>& make) {
  if (!is_rehearsal()) return upload(make(), width);
  const View array = device_->scratch().view(rows, 1, width);
  device_->upload(nullptr, array.data, 4 * rows * width);
  return array;
}

View Pass::embed(const Tensor& table) {
  std::vector<int64_t> indices;
  indices.reserve(slots_.size());
  for (const Slot slot : slots_) indices.push_back(history(slot).back());
  const View embedded = allocate(1, table.columns());
  const int64_t piece = host_rows(embedded.width, tokens());
  for (int64_t first = 0; first < tokens() && !is_rehearsal(); first += piece) {
    const std::vector<float> values =
        read_rows(table, std::span(indices).subspan(first, std::min(piece, tokens() - first)));
    device_->upload(values.data(), embedded.at(first), 4 * std::ssize(values));
  }
  return embedded;
}

View Pass::normalised(View x, const NormWeights& weights) {
  const View out = device_->scratch().view(x.tokens, x.heads, x.width);
  device_->normalise(x, weights.norm(), out);
  return out;
}

void Pass::multiply(View x, std::span<const Linear* const> linears, std::span<const View> outs) {
  std::vector<Product> products;
  for (size_t i = 0; i < linears.size(); ++i) {
    assert(x.heads == linears[i]->matrix.groups && x.width == linears[i]->matrix.columns);
    products.push_back({&linears[i]->matrix, outs[i]});
  }
  device_->multiply(x, products);
  for (size_t i = 0; i < linears.size(); ++i) {
    const View& out = outs[i];
    if (linears[i]->bias) device_->add({linears[i]->bias.data(), out.tokens, out.heads, out.width, 0, out.width}, out);
  }
}

}  // namespace lockstep
