// A few queries against one prepared tile: their logits, the tile's own softmax, and its fold into the running one.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/attention_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {
#if LOCKSTEP_HAS_KERNELS

using TileLogits = float[kAttentionTile];

// sums[q] = Σ_k left[q · stride + k] × panel[k], in order.
template <class Format, int kQueries>
HWY_INLINE void multiply_panel(const int32_t* left, int64_t stride, const int32_t* panel, int64_t depth,
                               typename Format::Sum (&sums)[kQueries][kPanelVectors]) {
  LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) {
    LOCKSTEP_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[q][v] = hn::Zero(hn::DFromV<typename Format::Sum>());
  }
  for (const int32_t* end = left + depth; left < end; ++left, panel += kPanelColumns) {
    Words right[kPanelVectors];
    LOCKSTEP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      right[v] = hn::Load(kI32, panel + v * kLanes);
      pin(right[v]);
    }
    LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) {
      const Words word = broadcast_word(left + q * stride);
      LOCKSTEP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        sums[q][v] = Format::add_products(sums[q][v], word, right[v]);
      }
    }
  }
}

// Fills whole panels of logits, up to the one that holds row visible - 1.
template <class Format, int kQueries>
HWY_NOINLINE void tile_logits(const TileLayout<Format>& layout, const int32_t* tile, int64_t visible,
                              const int32_t* queries, TileLogits* logits) {
  const int64_t stride = layout.query_words();
  for (int64_t row = 0; row < visible; row += kPanelColumns) {
    for (int part = 0; part < layout.kParts && layout.part_words[part] > 0; ++part) {
      const int64_t start = part * layout.part_words[0];
      typename Format::Sum sums[kQueries][kPanelVectors];
      multiply_panel<Format>(queries + layout.kQueryHeader + start, stride,
                             tile + layout.kKeys + row * layout.key_words + start * kPanelColumns,
                             layout.part_words[part], sums);
      LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) {
        const Floats query_factor = hn::BitCast(kF32, broadcast_word(queries + q * stride + part));
        LOCKSTEP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
          const int64_t place = row + v * kLanes;
          const Floats factor =
              hn::Mul(query_factor, hn::BitCast(kF32, load_words(tile + part * kAttentionTile + place)));
          const Floats before = part == 0 ? hn::Zero(kF32) : hn::Load(kF32, logits[q] + place);
          hn::Store(hn::MulAdd(Format::to_floats(sums[q][v]), factor, before), kF32, logits[q] + place);
        }
      }
    }
  }
}

// What the running values and a tile's are multiplied by when the two are folded.
struct FoldFactors {
  float running;
  float tile;

  HWY_INLINE void apply(Floats tile_values, float* values) const {
    const Floats kept = hn::Mul(hn::Load(kF32, values), hn::Set(kF32, running));
    hn::Store(hn::MulAdd(tile_values, hn::Set(kF32, tile), kept), kF32, values);
  }
};

HWY_INLINE FoldFactors fold_totals(float tile_largest, float tile_sum, float* softmax) {
  const bool rises = tile_largest > softmax[0];
  const float lesser = exponential(-std::fabs(tile_largest - softmax[0]));
  const FoldFactors factors = rises ? FoldFactors{lesser, 1} : FoldFactors{1, lesser};
  softmax[0] = rises ? tile_largest : softmax[0];
  softmax[1] = fmaf(tile_sum, factors.tile, softmax[1] * factors.running);
  return factors;
}

// Turns one query's logits into weights relative to the largest, with zeros for the invisible rows.
HWY_NOINLINE HWY_FLATTEN FoldFactors weigh_tile(float* logits, int64_t visible, float* softmax) {
  const int64_t padded = round_up(visible, kLanes);
  const Floats invisible = hn::Set(kF32, -INFINITY);
  Floats largest = invisible;
  for (int64_t i = 0; i < padded; i += kLanes) {
    const Floats logit = hn::IfThenElse(hn::FirstN(kF32, visible - i), hn::Load(kF32, logits + i), invisible);
    hn::Store(logit, kF32, logits + i);
    largest = hn::Max(largest, logit);
  }
  const float top = hn::ReduceMax(kF32, largest);
  for (int64_t i = 0; i < padded; ++i) logits[i] = exponential(logits[i] - top);
  Floats sum = hn::Zero(kF32);
  for (int64_t i = 0; i < padded; i += kLanes) sum = hn::Add(sum, hn::Load(kF32, logits + i));
  return fold_totals(top, hn::ReduceSum(kF32, sum), softmax);
}

template <class Format>
struct TileKernels {
  using Layout = TileLayout<Format>;

  struct Attend {
    template <int kQueries>
    HWY_NOINLINE static void run(int64_t first, const Layout& layout, const int32_t* tile, int64_t visible,
                                 const int32_t* queries, float* softmaxes) {
      softmaxes += first * layout.softmax_floats();
      HWY_ALIGN TileLogits logits[kQueries];
      tile_logits<Format, kQueries>(layout, tile, visible, queries + first * layout.query_words(), logits);

      HWY_ALIGN int32_t weights[kQueries][kAttentionTile];
      float weight_factors[kQueries];
      FoldFactors folds[kQueries];
      for (int q = 0; q < kQueries; ++q) {
        folds[q] = weigh_tile(logits[q], visible, softmaxes + q * layout.softmax_floats());
        weight_factors[q] =
            Format::encode_weights(logits[q], reinterpret_cast<const float*>(tile), visible, weights[q]);
      }

      for (int64_t column = 0; column < layout.value_columns; column += kPanelColumns) {
        float* values = softmaxes + kSoftmaxValues + column;
        LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) __builtin_prefetch(values + q * layout.softmax_floats(), 1);
        typename Format::Sum sums[kQueries][kPanelVectors];
        multiply_panel<Format>(weights[0], kAttentionTile, tile + layout.values + column * Layout::kValueDepth,
                               ceil_div(visible, Format::kWordValues), sums);
        LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) {
          LOCKSTEP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
            folds[q].apply(hn::Mul(Format::to_floats(sums[q][v]), hn::Set(kF32, weight_factors[q])),
                           values + q * layout.softmax_floats() + v * kLanes);
          }
        }
      }
    }
  };

  struct Score {
    template <int kQueries>
    HWY_NOINLINE static void run(int64_t first, const Layout& layout, const int32_t* tile, int64_t visible,
                                 const int32_t* queries, const float* weights, float* scores) {
      HWY_ALIGN TileLogits logits[kQueries];
      tile_logits<Format, kQueries>(layout, tile, visible, queries + first * layout.query_words(), logits);
      for (int64_t i = 0; i < visible; i += kLanes) {
        Floats score = hn::Load(kF32, scores + i);
        LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) {
          score =
              hn::MulAdd(hn::ZeroIfNegative(hn::Load(kF32, logits[q] + i)), hn::Set(kF32, weights[first + q]), score);
        }
        hn::Store(score, kF32, scores + i);
      }
    }
  };

  static const int32_t* words(const std::byte* bytes) { return reinterpret_cast<const int32_t*>(bytes); }

  static AttentionKernel::Sizes sizes(const TileShape& shape) {
    const Layout layout(shape);
    return {4 * layout.query_words(), 4 * layout.end, layout.softmax_floats()};
  }

  static void attend(const TileShape& shape, const std::byte* tile, int64_t visible, const std::byte* queries,
                     int64_t count, float* softmaxes) {
    for_even_runs<kMostQueries, Attend>(count, Layout(shape), words(tile), visible, words(queries), softmaxes);
  }

  HWY_FLATTEN static void fold(const TileShape& shape, const float* part, float* softmax) {
    const FoldFactors factors = fold_totals(part[0], part[1], softmax);
    const int64_t end = Layout(shape).softmax_floats();
    for (int64_t i = kSoftmaxValues; i < end; i += kLanes) factors.apply(hn::Load(kF32, part + i), softmax + i);
  }

  static void score(const TileShape& shape, const std::byte* tile, int64_t visible, const std::byte* queries,
                    std::span<const float> weights, float* scores) {
    HWY_ALIGN TileLogits sums = {};
    for_even_runs<kMostQueries, Score>(std::ssize(weights), Layout(shape), words(tile), visible, words(queries),
                                       weights.data(), &sums[0]);
    std::copy_n(sums, visible, scores);
  }

  static AttentionKernel table() {
    return {Format::kMultiplier, sizes, prepare_query<Format>, prepare_tile<Format>, attend, fold, score};
  }
};

#endif  // LOCKSTEP_HAS_KERNELS

AttentionKernel find_attention_kernel([[maybe_unused]] Multiplier multiplier) {
  return LOCKSTEP_IF_KERNELS(multiplier == Multiplier::Int16 ? TileKernels<Int16Format>::table()
                                                             : TileKernels<FloatFormat>::table());
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {
HWY_EXPORT(find_attention_kernel);
AttentionKernel attention_kernel(Multiplier multiplier) {
  return HWY_DYNAMIC_DISPATCH(find_attention_kernel)(multiplier);
}
}  // namespace lockstep
#endif
