// The kernel for many tokens and short blocks of 8-bit levels, where x86 has no VNNI.
//
// Its instruction for bytes wants one side unsigned, and saturates unless that side has seven bits. The activations'
// magnitudes do. Their signs would cost an operation for each product, so they go elsewhere: the first sign of a pair
// of columns is the factor that widens the pair's sum, and if the second differs, the token reads a copy of the weights
// in which that column is flipped. This takes three operations for 32 products, where 16-bit multiplications take four.

#if defined(LOCKSTEP_FLIPPED_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_FLIPPED_PRODUCT_INL_H
#undef LOCKSTEP_FLIPPED_PRODUCT_INL_H
#else
#define LOCKSTEP_FLIPPED_PRODUCT_INL_H
#endif

#include "backend/cpu/kernels/activation_record-inl.h"
#include "backend/cpu/kernels/block_weights-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

constexpr int kLapQuads = kLapColumns / 4;

// One token's activations for one block. Bits 0 and 1 of a choice stand for the quad's first and second pair.
struct alignas(64) FlippedRecord {
  uint32_t magnitudes[kLapQuads];
  uint8_t flips[kLapQuads];      // the choices of pairs whose signs differ
  uint8_t negatives[kLapQuads];  // and of those whose first sign is minus
  // Of the block's sum: kRounder's bits, as with BlockPlan::kSumsFloatBits. A flipped weight is -w - 1, since -128 has
  // no negative, and this makes up for the 1.
  uint32_t start;
  float step;

  HWY_INLINE void fill(const float* x) {
    const ActivationScale scale = activation_scale(largest_magnitude_bits<kLapColumns>(x));
    step = scale.step;
    HWY_ALIGN int8_t values[kLapColumns];
    quantise_block<kLapColumns>(x, scale.inverse, values);

    constexpr hn::CappedTag<int8_t, kLapColumns> kBytes;
    constexpr hn::RepartitionToWide<decltype(kBytes)> kPairs;
    constexpr hn::Repartition<uint32_t, decltype(kBytes)> kQuads;
    constexpr hn::Rebind<uint8_t, decltype(kQuads)> kChoices;
    const auto choices = [&](auto pair_masks) HWY_ATTR {
      const auto bits = hn::And(hn::BitCast(kQuads, pair_masks), hn::Set(kQuads, 0x00020001));
      return hn::TruncateTo(kChoices, hn::Or(bits, hn::ShiftRight<16>(bits)));
    };
    start = float_bits(kRounder);
    for (size_t i = 0; i < kLapColumns; i += hn::MaxLanes(kBytes)) {
      const auto bytes = hn::Load(kBytes, values + i);
      const auto pairs = hn::BitCast(kPairs, bytes);
      const auto negative = hn::BroadcastSignBit(hn::ShiftLeft<8>(pairs));
      const auto flipped = hn::Xor(negative, hn::BroadcastSignBit(pairs));
      hn::StoreU(hn::Abs(bytes), kBytes, reinterpret_cast<int8_t*>(magnitudes) + i);
      hn::StoreU(choices(flipped), kChoices, flips + i / 4);
      hn::StoreU(choices(negative), kChoices, negatives + i / 4);
      start -= hn::ReduceSum(kPairs, hn::And(flipped, hn::ShiftRight<8>(pairs)));
    }
  }
};

template <BlockFormat kFormat>
struct FlippedSpan {
  using Record = FlippedRecord;
  // Each load of a token's side serves four tiles; with one, loads would leave the multipliers idle.
  static constexpr int kTiles = kTileGroup;
  static constexpr int64_t kColumns = kLapColumns;
  static constexpr int64_t kBytes = kTileRows * kFormat.bytes;
  static constexpr int64_t kLeastTokens = 12;  // to repay the copies of the weights

  HWY_INLINE static void prepare(const float* x, int /*columns*/, Record& record) { record.fill(x); }

  HWY_INLINE static void add(const SpanWeights& weights, const Record* x, int64_t tokens,
                             const SpanSums<kTiles>& sums) {
    run_with_length<kTiles, FlippedSpan>(weights.tiles, 0, weights, x, tokens, sums);
  }

  template <int kCount>
  HWY_NOINLINE HWY_FLATTEN static void run(int64_t /*first*/, const SpanWeights& weights, const Record* x,
                                           int64_t tokens, const SpanSums<kTiles> sums) {
    Copies<kCount * kTileVectors> copies;
    LOCKSTEP_UNROLL for (int tile = 0; tile < kCount; ++tile)
        copies.fill(weights.first + tile * weights.stride, tile * kTileVectors);
    for (int64_t t = 0; t < tokens; ++t) {
      __builtin_prefetch(x + t + 8);
      sums.begin_run(t, 1);
      copies.add(x[t], sums.segment[t]);
      sums.end_run(t, 1);
    }
  }

 private:
  template <int kVectors>
  struct Copies {
    Words levels[kLapQuads][4][kVectors];  // by choice of flips
    Floats scales[kVectors];
    Floats scaled_rounders[kVectors];

    HWY_INLINE void fill(const std::byte* block, int first) {
      constexpr uint32_t kFlips[] = {0, 0x0000FF00, 0xFF000000, 0xFF00FF00};
      SpreadIndices<kFormat> unused;
      const PackedWeights<kFormat> packed(block, unused);
      packed.begin_lap(0, kBytes + kPrefetchBytes);
      LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        scales[first + v] = packed.scale(v);
        scaled_rounders[first + v] = hn::Mul(scales[first + v], hn::Set(kF32, kRounder));
      }
      LOCKSTEP_UNROLL for (int quad = 0; quad < kLapQuads; ++quad) {
        Words own[kTileVectors];
        LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          const auto biased = hn::BitCast(kU8, packed.levels(0, quad, v));
          own[v] = hn::BitCast(kI32, hn::Sub(biased, hn::Set(kU8, BlockPlan<kFormat>::kBias)));
        }
        LOCKSTEP_UNROLL for (int choice = 0; choice < 4; ++choice) {
          LOCKSTEP_UNROLL for (int v = 0; v < kTileVectors; ++v) levels[quad][choice][first + v] =
              hn::Xor(own[v], hn::BitCast(kI32, hn::Set(kU32, kFlips[choice])));
        }
      }
    }

    HWY_INLINE void add(const Record& x, float* HWY_RESTRICT sums) const {
      static constexpr uint32_t kFactors[] = {0x00010001, 0x0001FFFF, 0xFFFF0001, 0xFFFFFFFF};
      Words dots[kVectors];
      LOCKSTEP_UNROLL for (int v = 0; v < kVectors; ++v) dots[v] = broadcast_word(&x.start);
      // Each of a product's three operations comes a round after the one that it waits for, which is 3% faster on
      // Zen 3.
      constexpr int kCount = kLapQuads * kVectors;
      Words products[kCount];
      LOCKSTEP_UNROLL for (int round = 0; round < kCount / 2 + 2; ++round) {
        const auto stage = [&](int delay, const auto& operate) HWY_ATTR {
          LOCKSTEP_UNROLL for (int i = 2 * (round - delay); i < 2 * (round - delay + 1); ++i) {
            if (i >= 0 && i < kCount) pin_in_order(operate(products[i], i / kVectors, i % kVectors));
          }
        };
        stage(0, [&](Words& product, int quad, int v) HWY_ATTR -> Words& {
          const auto magnitudes = hn::BitCast(kU8, broadcast_word(&x.magnitudes[quad]));
          return product = hn::BitCast(kI32, hn::SatWidenMulPairwiseAdd(
                                                 kI16, magnitudes, hn::BitCast(kI8, levels[quad][x.flips[quad]][v])));
        });
        stage(1, [&](Words& product, int quad, int /*v*/) HWY_ATTR -> Words& {
          return product = add_pair_products(hn::Zero(kI32), product, broadcast_word(&kFactors[x.negatives[quad]]));
        });
        stage(2, [&](Words& product, int /*quad*/, int v) HWY_ATTR -> Words& {
          return dots[v] = hn::Add(dots[v], product);
        });
      }
      const float step = x.step;
      LOCKSTEP_UNROLL for (int v = 0; v < kVectors; ++v)
          add_term(hn::MulSub(scales[v], hn::BitCast(kF32, dots[v]), scaled_rounders[v]), step, sums + v * kLanes);
    }
  };
};

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
