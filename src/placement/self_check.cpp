#include "placement/self_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <random>

#include "backend/arithmetic.h"
#include "backend/random_matrices.h"
#include "base/error.h"

namespace lockstep {
namespace {

// Σ (got - expected)² / Σ expected². A wrong kernel is near 1, and 16-bit products stay below a tenth of this.
constexpr double kRoundingError = 1e-4;
constexpr double kSameBits = 0;
// A device has other kernels for few tokens than for many.
constexpr std::array<int64_t, 2> kTokenCounts = {1, 40};

// Inputs on one device. The same calls give the same values on another.
class Trial {
 public:
  explicit Trial(Device& on) : device(on), scope_(on.scratch()) {}

  template <class T>
  ArrayView<T> upload(const std::vector<T>& values, int64_t tokens, int64_t heads = 1) {
    T* data = device.scratch().take<T>(std::ssize(values));
    device.upload(values.data(), data, std::ssize(values) * 4);
    return ArrayView<T>::dense(data, tokens, heads, std::ssize(values) / tokens / heads);
  }

  View random(int64_t tokens, int64_t heads, int64_t width, float least = -1) {
    std::vector<float> values(tokens * heads * width);
    for (float& value : values) value = std::uniform_real_distribution<float>(least, 1)(random_);
    return upload(values, tokens, heads);
  }

  // Token t has t % step, and then every step-th number.
  IndexView ascending(int64_t tokens, int64_t width, int64_t step) {
    std::vector<int32_t> values(tokens * width);
    for (int64_t i = 0; i < tokens * width; ++i) values[i] = static_cast<int32_t>(i % width * step + i / width % step);
    return upload(values, tokens);
  }

  // Stores the rows. Each token sees one more of them than the one before, or the last `window` of those.
  CachedRows cached(View rows, TensorType type, int64_t tokens, int64_t window = INT32_MAX) {
    std::vector<std::byte*>& pages = pages_.emplace_back(ceil_div(rows.tokens, kPageRows));
    for (std::byte*& page : pages)
      page = device.scratch().take<std::byte>(kPageRows * cached_row_bytes(type, rows.width));
    std::vector<RowRange>& ranges = ranges_.emplace_back();
    for (int64_t row = 0; row < rows.tokens; ++row) ranges.push_back({pages.data(), row, 1});
    device.store(rows, {type, rows.width, ranges});
    ranges.clear();
    for (int64_t end = rows.tokens - tokens + 1; end <= rows.tokens; ++end) {
      ranges.push_back({pages.data(), end - std::min(end, window), std::min(end, window)});
    }
    return {type, rows.width, ranges};
  }

  std::vector<float> result(View dense) const {
    std::vector<float> values(dense.tokens * dense.heads * dense.width);
    device.download(dense.data, values.data(), std::ssize(values) * 4);
    return values;
  }

  Device& device;

 private:
  Scratch::Scope scope_;
  std::minstd_rand random_{1};
  std::deque<std::vector<std::byte*>> pages_;
  std::deque<std::vector<RowRange>> ranges_;
};

std::vector<float> try_product(Trial& trial, const MatrixSource& source, int64_t tokens) {
  const Matrix matrix = trial.device.load_matrix(source);
  const Product product{&matrix, trial.random(tokens, 1, source.rows)};
  trial.device.multiply(trial.random(tokens, 1, source.columns), {&product, 1});
  return trial.result(product.out);
}

// Each token chooses all the experts.
std::vector<float> try_whole_experts(Trial& trial, const ExpertSources& sources, int64_t tokens) {
  const std::unique_ptr<Experts> experts = trial.device.load_experts(sources);
  const View x = trial.random(tokens, 1, sources.gate.columns);
  const View weights = trial.random(tokens, 1, sources.gate.groups);
  const View out = trial.random(tokens, 1, x.width);
  experts->mix(x, trial.ascending(tokens, weights.width, 1), weights, out);
  return trial.result(out);
}

// The same by the operations that divided experts use. The last expert's rows take the way of the CPU's.
std::vector<float> try_divided_experts(Trial& trial, Accelerator& device, const ExpertSources& sources,
                                       int64_t tokens) {
  const ExpertLayout layout(sources);
  const int64_t count = sources.gate.groups;
  const View x = trial.random(tokens, 1, layout.width);
  const View weights = trial.random(tokens, 1, count);
  const View out = trial.random(tokens, 1, layout.width);
  const View rows = trial.random(count * tokens, 1, layout.width);
  const Buffer packed = device.allocate_pinned(count * layout.bytes);
  const Buffer uploaded = device.allocate(count * layout.bytes);
  const Buffer pinned = device.allocate_pinned(4 * tokens * (layout.width + count));
  const View host_rows = View::dense(reinterpret_cast<float*>(pinned.get()), tokens, 1, layout.width);
  const IndexView places = View::dense(host_rows.at(tokens), tokens, 1, count).bits_as<int32_t>();

  std::vector<int32_t> all(tokens);
  std::iota(all.begin(), all.end(), 0);
  std::vector<ExpertJob> jobs;
  for (int64_t expert = 0; expert < count; ++expert) {
    for (const auto& [source, part] : {std::pair(sources.gate, layout.gate), std::pair(sources.up, layout.up),
                                       std::pair(sources.down, layout.down)}) {
      pack_tiles(source, expert, 0, tile_count(source.rows), packed.get() + expert * layout.bytes + part.offset);
    }
    jobs.push_back({uploaded.get() + expert * layout.bytes, all, expert * tokens});
    for (int64_t t = 0; t < tokens; ++t) places.at(t)[expert] = static_cast<int32_t>(expert * tokens + t);
  }
  device.synchronise();
  device.start_upload(packed.get(), uploaded.get(), count * layout.bytes);
  device.hold(Accelerator::Queue::Operations, device.mark(Accelerator::Queue::Copies));
  device.run_experts(layout, jobs, x, rows);
  device.download(rows.at((count - 1) * tokens), host_rows.data, 4 * tokens * layout.width);
  device.combine({rows.token_range(0, (count - 1) * tokens), host_rows, places, weights, false}, out);
  return trial.result(out);
}

std::vector<float> try_attention(Trial& trial, const KernelUse::AttentionShape& shape, int64_t tokens) {
  constexpr int64_t kRows = 150;
  const auto rows = [&](TensorType type, int64_t width, int64_t window = INT32_MAX) {
    return trial.cached(trial.random(kRows, 1, std::max<int64_t>(shape.groups, 1) * width), type, tokens, window);
  };
  Attention attention{.queries = trial.random(tokens, shape.heads, shape.key_width),
                      .scale = 3 / std::sqrt(static_cast<float>(shape.key_width)),
                      .history = rows(shape.key_type, shape.key_width)};
  if (shape.groups > 0) attention.values = rows(shape.value_type, shape.value_width);
  if (shape.windowed) {
    attention.window = rows(shape.key_type, shape.key_width, 16);
    attention.sinks = trial.random(1, 1, shape.heads).data;
  }
  if (shape.selective) attention.selection = trial.ascending(tokens, 32, 3);
  const View out = trial.device.scratch().view(tokens, shape.heads, shape.value_width);
  trial.device.attend(attention, out);
  return trial.result(out);
}

// Every score is its key's one value times the same positive number, so rounding cannot change their order.
std::vector<float> try_selection(Trial& trial, int64_t heads, int64_t width, int64_t tokens) {
  constexpr int64_t kRows = 101;
  std::vector<float> keys(kRows * width);
  for (int64_t row = 0; row < kRows; ++row)
    std::fill_n(&keys[row * width], width, static_cast<float>(row * 37 % kRows + 1) / 128);
  const Indexing indexing{.queries = trial.random(tokens, heads, width, 0),
                          .head_weights = trial.random(tokens, 1, heads, 0),
                          .keys = trial.cached(trial.upload(keys, kRows), TensorType::F16, tokens)};
  const IndexView selection = trial.ascending(tokens, 16, 1);
  trial.device.select(indexing, selection);
  return trial.result(selection.bits_as<float>());
}

constexpr int64_t kLightTokens = 3;
constexpr int64_t kLightStreams = 4;
constexpr int64_t kLightWidth = 96;

View try_row_operations(Trial& trial) {
  const View x = trial.random(kLightTokens, kLightStreams, kLightWidth);
  trial.device.normalise(x, {1e-6f, trial.random(1, 1, kLightWidth).data}, x);
  for (const Pairing pairing : {Pairing::Adjacent, Pairing::HalfSplit}) {
    trial.device.rotate(x.last_columns(32), {trial.random(kLightTokens, 1, 32), pairing});
  }
  trial.device.swiglu(x, trial.random(kLightTokens, kLightStreams, kLightWidth), 1.5f);
  trial.device.add(x.columns(0, 32), x.columns(32, 32));
  trial.device.copy(x.last_columns(16), x.columns(0, 16));
  return x;
}

View try_routing(Trial& trial) {
  const View weights = trial.random(kLightTokens, 1, 12);
  for (const Gating gating : {Gating::Softmax, Gating::Sigmoid, Gating::SqrtSoftplus}) {
    const View logits = trial.random(kLightTokens, 1, 32);
    trial.device.route(logits, {gating, trial.random(1, 1, 32).data, 4, 2, true}, trial.ascending(kLightTokens, 4, 1),
                       weights.columns(4 * static_cast<int64_t>(gating), 4));
  }
  return weights;
}

View try_pooling(Trial& trial) {
  const CachedRows pending = trial.cached(trial.random(8, 1, 4 * kLightWidth), TensorType::F32, 1);
  const View out = trial.random(1, 1, kLightWidth);
  trial.device.pool({pending, 4, true, trial.random(4, 1, 2 * kLightWidth).data}, out);
  return out;
}

View try_streams(Trial& trial) {
  const View streams = trial.random(kLightTokens, kLightStreams, kLightWidth);
  const View coefficients = trial.random(kLightTokens, 1, (2 + kLightStreams) * kLightStreams);
  const View y = trial.random(kLightTokens, 1, kLightWidth);
  trial.device.stream_coefficients(coefficients, {kLightStreams, trial.random(1, 1, 3).data,
                                                  trial.random(1, 1, coefficients.width).data, 20, 1e-6f});
  trial.device.read_streams(streams, coefficients, y);
  trial.device.write_streams(y, coefficients, streams);
  const View memory = trial.random(kLightTokens, kLightStreams + 1, kLightWidth);
  trial.device.add_engram(memory, trial.random(1, kLightStreams, kLightWidth).data, 1e-6f, streams);
  return streams;
}

bool agree(std::span<const float> got, std::span<const float> expected, double tolerance) {
  if (tolerance == kSameBits) return std::ranges::equal(got, expected, {}, float_bits, float_bits);
  double error = 0;
  double total = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    error += std::pow(double{got[i]} - expected[i], 2);
    total += std::pow(double{expected[i]}, 2);
  }
  return error <= tolerance * total;
}

class KernelCheck {
 public:
  KernelCheck(Accelerator& device, Device& cpu) : device_(device), cpu_(cpu) {}

  void light_operations() {
    for (const auto& [name, attempt] :
         {std::pair("row operations", &try_row_operations), std::pair("routing", &try_routing),
          std::pair("pooling", &try_pooling), std::pair("hyper-connections", &try_streams)}) {
      compare(name, kRoundingError,
              [attempt = attempt](Trial& trial, int64_t) { return trial.result(attempt(trial)); });
    }
  }

  void products(TensorType type) {
    // A card takes its kernel for many tokens only beyond 16,384 results. The last tile is not full.
    constexpr int64_t kRows = 424;
    const RandomMatrices weights(type, kSegmentColumns + 256, kRows, 1, 1);
    compare(fmt::format("{} products", type_info(type).name), is_float_type(type) ? kRoundingError : kSameBits,
            [&](Trial& trial, int64_t tokens) { return try_product(trial, weights.source(), tokens); });
  }

  void experts(const KernelUse::ExpertTypes& types, bool divided) {
    const RandomMatrices gate(types[0], 256, 256, 2, 1);
    const RandomMatrices up(types[1], 256, 256, 2, 2);
    const RandomMatrices down(types[2], 256, 256, 2, 3);
    const ExpertSources sources{gate.source(), up.source(), down.source(), 1};
    compare(fmt::format("{}/{} experts", type_info(types[0]).name, type_info(types[2]).name),
            are_quantised(sources) ? kSameBits : kRoundingError, [&](Trial& trial, int64_t tokens) {
              return divided && &trial.device == &device_ ? try_divided_experts(trial, device_, sources, tokens)
                                                          : try_whole_experts(trial, sources, tokens);
            });
  }

  void attention(const KernelUse::AttentionShape& shape) {
    compare(fmt::format("attention over a {} cache", type_info(shape.key_type).name), kRoundingError,
            [&](Trial& trial, int64_t tokens) { return try_attention(trial, shape, tokens); });
  }

  void selection(int64_t heads, int64_t width) {
    compare("the indexer", kSameBits,
            [&](Trial& trial, int64_t tokens) { return try_selection(trial, heads, width, tokens); });
  }

 private:
  void compare(std::string_view what, double tolerance,
               const std::function<std::vector<float>(Trial&, int64_t)>& attempt) {
    for (const int64_t tokens : kTokenCounts) {
      Trial tested(device_);
      Trial trusted(cpu_);
      if (agree(attempt(tested, tokens), attempt(trusted, tokens), tolerance)) continue;
      fail(
          "{} differs from the CPU in {}, so its text would be wrong. Check the card and its driver, or leave it out "
          "with -dev",
          device_.name(), what);
    }
  }

  Accelerator& device_;
  Device& cpu_;
};

}  // namespace

void check_kernels(Accelerator& device, Device& cpu, const KernelUse& use) {
  KernelCheck check(device, cpu);
  check.light_operations();
  for (const TensorType type : use.matrices) check.products(type);
  for (const KernelUse::ExpertTypes& types : use.whole_experts) check.experts(types, false);
  for (const KernelUse::ExpertTypes& types : use.divided_experts) check.experts(types, true);
  for (const KernelUse::AttentionShape& shape : use.attention) check.attention(shape);
  for (const auto& [heads, width] : use.indexers) check.selection(heads, width);
}

}  // namespace lockstep
