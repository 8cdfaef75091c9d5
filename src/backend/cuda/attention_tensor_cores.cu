// Attention's tiles in halves with F32 sums. Heads are the products' M dimension, so a token is never in a product with
// another. A team of four warps serves 16 heads; the teams of a block share only the loading of rows.

#include "backend/cuda/attention_tiles.cuh"
#include "backend/cuda/half_queries.h"

namespace lockstep::gpu {
namespace {

constexpr int kTeamHeads = 16;
constexpr int kTeamWarps = 4;
constexpr int kMostTeams = 2;
constexpr int kStepRows = 32;  // rows in shared memory at a time
constexpr int kOctet = 8;      // halves in 16 bytes
constexpr int kWarpOctets = 16;
constexpr int kMostValueWidth = kTeamWarps * kWarpOctets * kOctet;
constexpr int kLogitStride = kStepRows + 8;

// A block's shared memory, in units of 16 bytes. An odd stride puts eight lines in different banks.
struct SharedLayout {
  __host__ __device__ SharedLayout(const AttentionTiles& work, int teams)
      : key_octets(round_up(work.queries.width, kHalfQueryUnit) / kOctet),
        key_stride(key_octets | 1),
        value_stride(work.values.empty() ? key_stride : work.value_width / kOctet | 1),
        logits(kListTile * sizeof(RowPair) / 16),
        queries(logits + teams * kTeamHeads * kLogitStride / 4),
        keys(queries + teams * kTeamHeads * key_stride),
        values(work.values.empty() ? keys : keys + kStepRows * key_stride),
        end(values + kStepRows * value_stride) {}

  int key_octets, key_stride, value_stride;
  int logits, queries, keys, values, end;
};

// A quantised value can be this many times the largest half, so it is divided by this on its way to the tensor cores.
__device__ float headroom(TensorType type) { return type == TensorType::Q8_0 ? 128 : type == TensorType::Q4_0 ? 8 : 1; }

constexpr int kRowLanes = 8;  // threads that load one row

// Writes this thread's octets of a quantised row as halves. It asks for several before it uses the first.
template <TensorType kType>
__device__ void decode_octets(const std::byte* row, uint32_t first_column, int octets, uint4* line) {
  constexpr int kTogether = 3;
  for (int first = threadIdx.x % kRowLanes; first < octets; first += kTogether * kRowLanes) {
    const auto octet = [&](int i) { return min(first + i * kRowLanes, octets - 1); };
    uint16_t scales[kTogether], codes[kTogether][4];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const uint32_t column = first_column + octet(i) * kOctet;
      const auto* block = reinterpret_cast<const uint16_t*>(cached_block(kType, row, column));
      scales[i] = __ldg(block);
      for (int j = 0; j < 4; ++j) codes[i][j] = __ldg(block + cached_code_byte(kType, column) / 2 + j);
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const float scale = widen_half(scales[i]) * (1 / headroom(kType));
      const auto value = [&](uint32_t byte) {
        return scale * cached_level(kType, byte, first_column + octet(i) * kOctet);
      };
      const auto pair = [&](int j) { return half_pair(value(codes[i][j] & 255), value(codes[i][j] >> 8)); };
      const uint4 halves{pair(0), pair(1), pair(2), pair(3)};
      if (first + i * kRowLanes < octets) line[octet(i)] = halves;
    }
  }
}

// Fills kStepRows lines of `octets` each, with zeros beyond `count` rows and `width` columns.
__device__ void load_rows(TensorType type, const RowPair* rows, const std::byte* RowPair::* which, int count,
                          int first_column, int width, int octets, int stride, uint4* lines) {
  for (int r = threadIdx.x / kRowLanes; r < kStepRows; r += blockDim.x / kRowLanes) {
    const int present = r < count ? width / kOctet : 0;
    const std::byte* row = r < count ? rows[r].*which : nullptr;
    uint4* line = lines + r * stride;
    if (type == TensorType::F16) {
      const uint4* from = reinterpret_cast<const uint4*>(row) + first_column / kOctet;
      for (int i = threadIdx.x % kRowLanes; i < present; i += kRowLanes) start_copy(from + i, line + i);
    } else if (type == TensorType::Q8_0) {
      decode_octets<TensorType::Q8_0>(row, first_column, present, line);
    } else {
      decode_octets<TensorType::Q4_0>(row, first_column, present, line);
    }
#pragma unroll 1
    for (int i = present + threadIdx.x % kRowLanes; i < octets; i += kRowLanes) line[i] = {};
  }
}

// The dot products of a team's heads with eight rows.
__device__ void dot_rows(const uint4* queries, const uint4* keys, const SharedLayout& layout, float (&dots)[4]) {
  const uint4* query_line = queries + lane_index() % 16 * layout.key_stride + lane_index() / 16;
  const uint4* key_line = keys + lane_index() % 8 * layout.key_stride + lane_index() / 8;
  float second[4] = {};
#pragma unroll 3
  for (int octet = 0; octet < layout.key_octets; octet += 4) {
    const uint4 key = load_four_matrices(key_line + octet);
    multiply_halves(dots, load_four_matrices(query_line + octet), {key.x, key.y});
    multiply_halves(second, load_four_matrices(query_line + octet + 2), {key.z, key.w});
  }
  for (int i = 0; i < 4; ++i) dots[i] += second[i];
}

// A lane's part of one head's softmax within a tile. The four lanes of a head agree on `largest`.
struct RunningSoftmax {
  float largest = -INFINITY;
  float total = 0;

  // Takes a step's logits, gives this lane's weights as pairs of halves, and returns the factor for earlier sums.
  __device__ float advance(const float* logits, uint32_t (&weights)[4]) {
    float2 pairs[4];
    float best = largest;
    for (int i = 0; i < 4; ++i) {
      pairs[i] = reinterpret_cast<const float2*>(logits)[4 * i + lane_index() % 4];
      best = max(best, max(pairs[i].x, pairs[i].y));
    }
    best = warp_max(best, 4);
    const float kept = __expf(largest - best);
    largest = best;
    total *= kept;
    for (int i = 0; i < 4; ++i) {
      weights[i] = half_pair(__expf(pairs[i].x - best), __expf(pairs[i].y - best));
      total += widen_half(weights[i]) + widen_half(weights[i] >> 16);
    }
    return kept;
  }
};

__global__ void __launch_bounds__(kMostTeams * kTeamWarps * kWarp, 2)
    attend_tile(AttentionTiles work, HalfQueries halves) {
  await_earlier_kernels();
  const int token = blockIdx.y, tile = blockIdx.z;
  const int length = work.tile_length(token, tile);
  if (length <= 0) return;

  const int teams = blockDim.x / (kTeamWarps * kWarp);
  const int team = warp_index() / kTeamWarps, member = warp_index() % kTeamWarps;
  const int group_blocks = (work.group_heads - 1) / (teams * kTeamHeads) + 1;
  const int group = blockIdx.x / group_blocks;
  const int first_head = group * work.group_heads + (blockIdx.x % group_blocks * teams + team) * kTeamHeads;
  const int last_head = (group + 1) * work.group_heads - 1;  // stands in for those that a team lacks
  const int key_width = work.queries.width;

  const SharedLayout layout(work, teams);
  uint4* shared = dynamic_shared<uint4>();
  auto* rows = reinterpret_cast<RowPair*>(shared);
  uint4* queries = shared + layout.queries + team * kTeamHeads * layout.key_stride;
  // This lane's two heads are 8 apart.
  float* logits =
      reinterpret_cast<float*>(shared + layout.logits) + (team * kTeamHeads + lane_index() / 4) * kLogitStride;

  for (int h = member; h < kTeamHeads; h += kTeamWarps) {
    const auto* from = reinterpret_cast<const uint4*>(halves.at(token, min(first_head + h, last_head)));
    for (int i = lane_index(); i < layout.key_octets; i += kWarp)
      start_copy(from + i, queries + h * layout.key_stride + i);
  }
  for (int place = threadIdx.x; place < length; place += blockDim.x) rows[place] = work.rows(token, tile, place);
  float factors[2];
  for (int half = 0; half < 2; ++half) {
    const int head = min(first_head + lane_index() / 4 + 8 * half, last_head);
    factors[half] = halves.factor(token, head) * work.scale * headroom(work.history.type);
  }

  RunningSoftmax softmax[2];
  float weighted[kWarpOctets][4] = {};
  for (int first = 0; first < length; first += kStepRows) {
    const int count = length - first;
    __syncthreads();
    load_rows(work.history.type, rows + first, &RowPair::key, count, group * key_width, key_width, layout.key_octets,
              layout.key_stride, shared + layout.keys);
    if (!work.values.empty()) {
      load_rows(work.values.type, rows + first, &RowPair::value, count, group * work.value_width, work.value_width,
                work.value_width / kOctet, layout.value_stride, shared + layout.values);
    } else if (const int next = kStepRows + threadIdx.x % kStepRows; next < count) {
      for (int byte = threadIdx.x / kStepRows * 128; byte < work.history.row_size;
           byte += blockDim.x / kStepRows * 128) {
        prefetch(rows[first + next].key + byte);
      }
    }
    finish_copies();

    float dots[4] = {};
    dot_rows(queries, shared + layout.keys + 8 * member * layout.key_stride, layout, dots);
    for (int i = 0; i < 4; ++i) {
      const int row = 8 * member + lane_index() % 4 * 2 + i % 2;
      logits[i / 2 * 8 * kLogitStride + row] = row < count ? dots[i] * factors[i / 2] : -INFINITY;
    }
    __syncthreads();

    uint32_t upper[4], lower[4];
    const float kept[2] = {softmax[0].advance(logits, upper), softmax[1].advance(logits + 8 * kLogitStride, lower)};
    const uint4* value_line = shared + layout.values + lane_index() * layout.value_stride;
#pragma unroll
    for (int i = 0; i < kWarpOctets; ++i) {
      const int octet = i * kTeamWarps + member;
      // Octets past the width repeat the first and are dropped, which spares a branch for each.
      if (i % 4 == 0 && octet * kOctet >= work.value_width) break;
      const uint4 values = load_four_matrices_transposed(value_line + (octet * kOctet < work.value_width ? octet : 0));
      for (int j = 0; j < 4; ++j) weighted[i][j] *= kept[j / 2];
      multiply_halves(weighted[i], {upper[0], lower[0], upper[1], lower[1]}, {values.x, values.y});
      multiply_halves(weighted[i], {upper[2], lower[2], upper[3], lower[3]}, {values.z, values.w});
    }
  }

  const float value_factor = headroom(work.value_type());
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = warp_sum(softmax[half].total, 4);
    const int head = first_head + lane_index() / 4 + 8 * half;
    if (head > last_head) continue;
    const int64_t result = work.result_index(token, head, tile);
    if (member == 0 && lane_index() % 4 == 0) work.sums[result] = {softmax[half].largest, total};
    auto* out = reinterpret_cast<float2*>(work.weighted + result * work.value_width) + lane_index() % 4;
#pragma unroll
    for (int i = 0; i < kWarpOctets; ++i) {
      const int octet = i * kTeamWarps + member;
      if (octet * kOctet >= work.value_width) break;
      out[4 * octet] = {weighted[i][2 * half] * value_factor, weighted[i][2 * half + 1] * value_factor};
    }
  }
}

int64_t shared_bytes(const AttentionTiles& work, int teams) { return int64_t{SharedLayout(work, teams).end} * 16; }

}  // namespace

bool suits_tensor_cores(const Queue& queue, const AttentionTiles& work) {
  const RowTable& keys = work.history.empty() ? work.window : work.history;
  const auto suits = [](const RowTable& rows, int64_t width) {
    return rows.type != TensorType::F32 && width % kOctet == 0 &&
           (rows.type != TensorType::F16 || rows.row_size % 16 == 0);
  };
  const bool values_suit = work.values.empty() ? suits(keys, work.value_width) && work.value_width <= work.queries.width
                                               : suits(work.values, work.value_width);
  return suits(keys, work.queries.width) && values_suit && work.value_width <= kMostValueWidth &&
         shared_bytes(work, 1) <= queue.most_shared_bytes();
}

void attend_on_tensor_cores(Queue& queue, const AttentionTiles& work) {
  const Scratch::Scope scope(queue.scratch());
  const HalfQueries halves = narrow_queries(queue, work.queries, 1);
  const int64_t groups = work.queries.heads / work.group_heads;
  const auto head_blocks = [&](int teams) { return groups * ceil_div(work.group_heads, teams * kTeamHeads); };
  const bool share_rows = work.group_heads > kTeamHeads &&
                          shared_bytes(work, kMostTeams) <= queue.most_shared_bytes() &&
                          head_blocks(kMostTeams) * work.queries.tokens * work.tiles >= queue.multiprocessors();
  const int teams = share_rows ? kMostTeams : 1;
  launch(queue, attend_tile,
         {dim3(head_blocks(teams), work.queries.tokens, work.tiles), teams * kTeamWarps * kWarp,
          shared_bytes(work, teams)},
         work, halves);
}

}  // namespace lockstep::gpu
