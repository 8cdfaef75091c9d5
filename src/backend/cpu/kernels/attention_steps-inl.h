// The steps of attention over a tile: products by panels, the tile's own softmax, and its fold into the running one.

#if defined(LOCKSTEP_ATTENTION_STEPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_ATTENTION_STEPS_INL_H
#undef LOCKSTEP_ATTENTION_STEPS_INL_H
#else
#define LOCKSTEP_ATTENTION_STEPS_INL_H
#endif

#include "backend/cpu/kernels/attention_tile-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

using TileLogits = float[kAttentionTile];

template <class Sum, int kQueries>
HWY_INLINE void clear_sums(Sum (&sums)[kQueries][kPanelVectors]) {
  LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) {
    LOCKSTEP_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[q][v] = hn::Zero(hn::DFromV<Sum>());
  }
}

// sums[q] += Σ_k left[q · stride + k] × panel[k], in order.
template <class Format, int kQueries>
HWY_INLINE void multiply_panel(const int32_t* left, int64_t stride, const int32_t* panel, int64_t depth,
                               typename Format::Sum (&sums)[kQueries][kPanelVectors]) {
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
      clear_sums(sums);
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
  int32_t running_mask;  // clears running values that were never written

  HWY_INLINE void apply(Floats tile_values, float* values) const {
    const Floats before = hn::BitCast(kF32, hn::And(load_words(values), hn::Set(kI32, running_mask)));
    const Floats kept = hn::Mul(before, hn::Set(kF32, running));
    hn::Store(hn::MulAdd(tile_values, hn::Set(kF32, tile), kept), kF32, values);
  }
};

HWY_INLINE FoldFactors fold_totals(float tile_largest, float tile_sum, Softmax& softmax) {
  const bool rises = tile_largest > softmax.largest;
  const float lesser = exponential(-std::fabs(tile_largest - softmax.largest));
  const FoldFactors factors{rises ? lesser : 1, rises ? 1 : lesser, softmax.has_values ? -1 : 0};
  softmax.has_values = true;
  softmax.largest = rises ? tile_largest : softmax.largest;
  softmax.sum = fmaf(tile_sum, factors.tile, softmax.sum * factors.running);
  return factors;
}

// Turns one query's logits into weights relative to the largest, with zeros for the invisible rows.
HWY_NOINLINE HWY_FLATTEN FoldFactors weigh_tile(float* logits, int64_t visible, Softmax& softmax) {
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

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
