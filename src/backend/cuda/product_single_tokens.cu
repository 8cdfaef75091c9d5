// One token times one tile, at the speed of memory. A thread computes one row's terms for a few blocks at a time, in
// any order. Only then are the terms summed, from shared memory, in the order of backend/arithmetic.h.

#include "backend/cuda/product_blocks.cuh"

namespace lockstep::gpu {
namespace {

constexpr int kLeastThreads = 128;
constexpr int kMostThreads = 512;

struct BlockTerms {
  float rows[kTileRows];
  float step;
};

template <int kCount, class T>
__device__ void load_vector(const void* from, T (&to)[kCount]) {
  static_assert(sizeof(T) == 4 && kCount % 4 == 0);
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const uint4 four = static_cast<const uint4*>(from)[i / 4];
    to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
  }
}

// The weights that a thread holds at once. All are requested before the first is used.
template <class Type>
struct QuantisedShare {
  static constexpr int kBlockColumns = Type::kFormat.columns;
  static constexpr int kBlockBytes = packed_block(Type::kFormat).bytes;
  static constexpr int kWords = packed_block(Type::kFormat).group_fields.end_word();
  static constexpr int kGroups = Type::kFormat.groups();
  static constexpr int kBlocks = kBlockColumns == kSpanColumns ? 1 : kWords > 5 ? 4 : 8;
  static constexpr bool kIsFloat = false;

  uint32_t words[kBlocks][kWords];
  BlockScales<Type> scales[kBlocks];

  __device__ static int64_t tile_bytes(int columns) { return int64_t{columns / kBlockColumns} * kBlockBytes; }

  __device__ void load(const std::byte* tile, int row, int first, int columns) {
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) {
      const std::byte* block = tile + min(first + b, columns / kBlockColumns - 1) * kBlockBytes;
#pragma unroll
      for (int w = 0; w < kWords; ++w)
        words[b][w] = load_once(reinterpret_cast<const uint32_t*>(block) + w * kTileRows + row);
      scales[b].load(block, row);
    }
  }

  __device__ void multiply(const Activations& x, int token, int head, int heads, int row, int first, int columns,
                           BlockTerms* terms) const {
    const int64_t start = (int64_t{token} * heads + head) * (x.padded_columns / kBlockColumns) + first;
    int32_t sums[kBlocks * kGroups];
    load_vector(x.sums + start * kGroups, sums);
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) {
      uint32_t codes[kBlockColumns / 4];
      load_vector(x.codes + (start + b) * kBlockColumns, codes);
      const auto word_at = [&](int w) { return words[b][w]; };
      terms[first + b].rows[row] =
          row_block<Type>(word_at).term(scales[b].scale(), scales[b].minimum(), codes, sums + b * kGroups);
    }
    if (row < kBlocks) terms[first + row].step = x.steps[start + row];
  }
};

template <class Weights>
struct FloatShare {
  using Stored = typename Weights::Stored;
  static constexpr int kBlockColumns = kFloatRun;
  static constexpr int kBlocks = 1;
  static constexpr bool kIsFloat = true;

  static constexpr int kBlockBytes = kFloatRun * kTileRows * sizeof(Stored);

  const Stored* stored;
  Stored values[kFloatRun];  // unless the run is the row's last, and short

  __device__ static int64_t tile_bytes(int columns) { return int64_t{columns} * kTileRows * sizeof(Stored); }

  __device__ void load(const std::byte* tile, int row, int first, int columns) {
    stored = reinterpret_cast<const Stored*>(tile + first * kBlockBytes) + row;
    if ((first + 1) * kFloatRun > columns) return;
#pragma unroll
    for (int c = 0; c < kFloatRun; ++c) values[c] = __ldg(stored + c * kTileRows);
  }

  __device__ void multiply(const Activations& x, int token, int head, int, int row, int first, int columns,
                           BlockTerms* terms) const {
    const float* from = x.floats.at(token, head) + first * kFloatRun;
    const int count = columns - first * kFloatRun;
    float sum = 0;
    if (count >= kFloatRun) {
#pragma unroll
      for (int c = 0; c < kFloatRun; ++c) sum = fmaf(Weights::widen(values[c]), from[c], sum);
    } else {
#pragma unroll 4
      for (int c = 0; c < count; ++c) sum = fmaf(Weights::widen(stored[c * kTileRows]), from[c], sum);
    }
    terms[first].rows[row] = sum;
    if (row == 0) terms[first].step = 1;
  }
};

// A group is 16 threads, one for each row. Blocks go through the batches first, so that they find weights in L2.
template <class Share>
__global__ void __launch_bounds__(kMostThreads)
    multiply_tile(const __grid_constant__ Activations x, const __grid_constant__ Batches batches,
                  const __grid_constant__ Targets targets) {
  constexpr int kSegmentBlocks = kSegmentColumns / Share::kBlockColumns;
  // The kernel just before wrote activations, unless these are floats.
  if (Share::kIsFloat && !batches.counted()) await_earlier_kernels();
  const uint32_t batch_count = batches.count;
  const Batch batch = find_batch(batches, blockIdx.x % batch_count);
  int tile = blockIdx.x / batch_count;
  const Target& target = find_target<kTileRows>(targets, tile);
  const int columns = targets.columns;
  const std::byte* weights = target.weights + batch.group * target.group_bytes + tile * Share::tile_bytes(columns);
  const int blocks = (columns + Share::kBlockColumns - 1) / Share::kBlockColumns;
  const int row = threadIdx.x % kTileRows, group = threadIdx.x / kTileRows, groups = blockDim.x / kTileRows;
  const int head = batches.head(batch);
  BlockTerms* terms = dynamic_shared<BlockTerms>();

  for (int first = group * Share::kBlocks; first < blocks; first += groups * Share::kBlocks) {
    Share share;
    share.load(weights, row, first, columns);
    if constexpr (Share::kIsFloat) {
      // A thread's narrow loads keep too few bytes on their way. Quantised types only lose by this.
      const int next = (first + groups) * Share::kBlockBytes;
      for (int byte = 128 * row; byte < Share::kBlockBytes; byte += 128 * kTileRows) {
        if (next + byte < Share::tile_bytes(columns)) prefetch(weights + next + byte);
      }
    }
    if (first == group * Share::kBlocks) await_earlier_kernels();
    share.multiply(x, batch.first, head, batches.heads, row, first, columns, terms);
  }
  __syncthreads();

  for (int first = group * kSegmentBlocks; first < blocks; first += groups * kSegmentBlocks) {
    float sum = 0;
#pragma unroll
    for (int b = 0; b < kSegmentBlocks; ++b) {
      if (first + b < blocks) sum = fmaf(terms[first + b].rows[row], terms[first + b].step, sum);
    }
    terms[first].rows[row] = sum;
  }
  __syncthreads();

  if (group > 0 || tile * kTileRows + row >= target.out.width) return;
  float total = 0;
#pragma unroll 4
  for (int first = 0; first < blocks; first += kSegmentBlocks) total += terms[first].rows[row];
  target.out.at(batch.first, head)[tile * kTileRows + row] = total;
}

int64_t terms_bytes(TensorType type, int64_t columns) {
  const int64_t block_columns = is_float_type(type) ? kFloatRun : type_info(type).block_values;
  return round_up(columns, kSpanColumns) / block_columns * sizeof(BlockTerms);
}

template <class Share>
void launch_tiles(Queue& queue, const Activations& x, const Batches& batches, const Targets& targets) {
  const int64_t tiles = batches.count * piece_count<kTileRows>(targets);
  const int64_t shares = ceil_div(targets.columns, Share::kBlocks * Share::kBlockColumns);
  // As many threads as let all tiles run at once: on an H100, a short second wave cost up to 15% of the rate.
  const int64_t room = queue.resident_threads(reinterpret_cast<const void*>(multiply_tile<Share>)) /
                       ceil_div(tiles, queue.multiprocessors()) / kWarp * kWarp;
  const int64_t wanted = std::clamp<int64_t>(room, kLeastThreads, kMostThreads) / kTileRows;
  const int64_t groups = ceil_div(shares, ceil_div(shares, wanted));
  launch(queue, multiply_tile<Share>,
         {dim3(tiles), round_up(groups * kTileRows, kWarp), terms_bytes(targets.type, targets.columns)}, x, batches,
         targets);
}

}  // namespace

bool fits_single_tokens(TensorType type, int64_t columns) { return terms_bytes(type, columns) <= 64 << 10; }

void multiply_single_tokens(Queue& queue, const Activations& x, const Batches& batches, const Targets& targets) {
  visit_block_type(targets.type,
                   [&]<class Type>(Type) { launch_tiles<QuantisedShare<Type>>(queue, x, batches, targets); });
  visit_float_type(targets.type,
                   [&]<class Weights>(Weights) { launch_tiles<FloatShare<Weights>>(queue, x, batches, targets); });
}

}  // namespace lockstep::gpu
