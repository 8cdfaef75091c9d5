// Attention's and the indexer's queries against one prepared tile, a few at a time.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/attention_in_place-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {
#if LOCKSTEP_HAS_KERNELS

template <class Format>
struct TileKernels {
  using Layout = TileLayout<Format>;

  struct Attend {
    template <int kQueries>
    HWY_NOINLINE static void run(int64_t first, const Layout& layout, const int32_t* tile, int64_t visible,
                                 const int32_t* queries, Softmaxes all_softmaxes) {
      const Softmaxes softmaxes = all_softmaxes.from(first);
      HWY_ALIGN TileLogits logits[kQueries];
      tile_logits<Format, kQueries>(layout, tile, visible, queries + first * layout.query_words(), logits);

      HWY_ALIGN int32_t weights[kQueries][kAttentionTile];
      float weight_factors[kQueries];
      FoldFactors folds[kQueries];
      for (int q = 0; q < kQueries; ++q) {
        folds[q] = weigh_tile(logits[q], visible, softmaxes[q]);
        weight_factors[q] =
            Format::encode_weights(logits[q], reinterpret_cast<const float*>(tile), visible, weights[q]);
      }

      for (int64_t column = 0; column < layout.value_columns; column += kPanelColumns) {
        const int64_t next = std::min(column + kPanelColumns, layout.value_columns - kPanelColumns);
        LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) prefetch_to_write(softmaxes[q].values() + next);
        typename Format::Sum sums[kQueries][kPanelVectors];
        clear_sums(sums);
        multiply_panel<Format>(weights[0], kAttentionTile, tile + layout.values + column * Layout::kValueStride,
                               ceil_div(visible, Format::kWordValues), sums);
        LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) {
          LOCKSTEP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
            folds[q].apply(hn::Mul(Format::to_floats(sums[q][v]), hn::Set(kF32, weight_factors[q])),
                           softmaxes[q].values() + column + v * kLanes);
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
    return {4 * layout.query_words(), 4 * layout.end,
            int64_t{sizeof(Softmax)} + 4 * round_up(layout.value_columns, 16)};
  }

  static void attend(const TileShape& shape, const std::byte* tile, int64_t visible, const std::byte* queries,
                     int64_t count, Softmaxes softmaxes) {
    for_even_runs<kMostQueries, Attend>(count, Layout(shape), words(tile), visible, words(queries), softmaxes);
  }

  HWY_FLATTEN static void fold(const TileShape& shape, const Softmax& part, Softmax& softmax) {
    const FoldFactors factors = fold_totals(part.largest, part.sum, softmax);
    const int64_t end = shape.value_width;
    for (int64_t i = 0; i < end; i += kLanes) factors.apply(hn::Load(kF32, part.values() + i), softmax.values() + i);
  }

  static void finish(const TileShape& shape, const Softmax& softmax, float* out) {
    const float factor = 1 / softmax.sum;
    for (int64_t i = 0, end = shape.value_width; i < end; ++i) out[i] = softmax.values()[i] * factor;
  }

  static void score(const TileShape& shape, const std::byte* tile, int64_t visible, const std::byte* queries,
                    std::span<const float> weights, float* scores) {
    HWY_ALIGN TileLogits sums = {};
    for_even_runs<kMostQueries, Score>(std::ssize(weights), Layout(shape), words(tile), visible, words(queries),
                                       weights.data(), &sums[0]);
    std::copy_n(sums, visible, scores);
  }

  static AttentionKernel table() {
    return {Format::kMultiplier, sizes, prepare_query<Format>, prepare_tile<Format>, attend, fold, finish, score};
  }
};

#endif  // LOCKSTEP_HAS_KERNELS

AttentionKernel find_attention_kernel([[maybe_unused]] Multiplier multiplier) {
  return LOCKSTEP_IF_KERNELS(multiplier == Multiplier::Int16 ? TileKernels<Int16Format>::table()
                                                             : TileKernels<FloatFormat>::table());
}

InPlaceAttentionKernel find_in_place_attention_kernel() {
  return LOCKSTEP_IF_KERNELS(InPlaceAttentionKernel{InPlaceAttention::space_bytes, InPlaceAttention::attend});
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {
HWY_EXPORT(find_attention_kernel);
AttentionKernel attention_kernel(Multiplier multiplier) {
  return HWY_DYNAMIC_DISPATCH(find_attention_kernel)(multiplier);
}
HWY_EXPORT(find_in_place_attention_kernel);
InPlaceAttentionKernel in_place_attention_kernel() { return HWY_DYNAMIC_DISPATCH(find_in_place_attention_kernel)(); }
}  // namespace lockstep
#endif
