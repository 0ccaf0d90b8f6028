// Float sums of whole rows, without atomics on the values. Even vector atomics fall behind memory.
//
// Rows are cut into lines. Each line of the output first lists the lines of the updates that go to
// it, and is then replaced by their sum. Lines whose indices differ, or whose list is full, are
// added by atomics at the end. It takes no workspace, since stored engines have reserved none.
#pragma once

#include <cooperative_groups.h>

#include "cc/ops/scatter_elements/kernels.cuh"

namespace tftrt {

inline constexpr uint32_t kLine = 64;           // Elements, two for each lane of a warp.
inline constexpr uint32_t kListed = kLine - 1;  // The last element counts the others.
inline constexpr uint32_t kChunk = 32;          // Lines, one for each lane.
inline constexpr uint32_t kMostChunks = 2048;   // For one block.
inline constexpr int kListPack = kChunk * kLine / kCacheBlock;

// A scatter along axis 0, of rows that are as long as the output's.
struct Lines {
  const float *data, *updates;
  float* out;
  uint32_t outputs, count;  // The lines of the output, and of the updates.
  Divider<uint32_t> in_a_row;
  bool broadcast;  // Whether there is one index for each row, or one for each element.
};

inline constexpr int64_t kNoIndex = INT64_MAX;

// On one multiprocessor. Turing's hold 1024 threads.
#if __CUDA_ARCH__ == 750
inline constexpr int kListingBlocks = 2;
#else
inline constexpr int kListingBlocks = 3;
#endif

// For each lane, the index of its line of the chunk, or kNoIndex if that has several.
template <class Index>
__device__ int64_t SharedIndex(const Lines& lines, const Index* indices, uint32_t first,
                               uint32_t count) {
  constexpr int kAtOnce = 4;
  const uint32_t lane = threadIdx.x % 32;
  if (lines.broadcast) {
    return lane < count ? indices[lines.in_a_row.Quotient(first + lane)] : kNoIndex;
  }
  int64_t own = kNoIndex;
#pragma unroll 1
  for (uint32_t line = 0; line < count; line += kAtOnce) {
    Pack<Index, 2> pairs[kAtOnce];
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      pairs[k] = StreamPack<2>(indices + (first + min(line + k, count - 1)) * kLine + 2 * lane);
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      const Index index = __shfl_sync(kWholeWarp, pairs[k][0], 0);
      const bool same = __all_sync(kWholeWarp, pairs[k][0] == index && pairs[k][1] == index);
      if (same && lane == line + k && lane < count) own = index;
    }
  }
  return own;
}

// Gives a bit for each line of the chunk that is on no list.
template <class Index>
__device__ uint32_t ListChunk(const Lines& lines, const ScatterMap<uint32_t>& map,
                              const Index* indices, uint32_t first) {
  const uint32_t line = first + threadIdx.x % 32;
  const uint64_t row =
      map.Row(SharedIndex(lines, indices, first, min(kChunk, lines.count - first)));
  uint32_t place = kListed;
  if (row < map.axis_size) {
    uint32_t rest = line;
    const uint32_t target = uint32_t(row) * lines.in_a_row.divisor + Peel(rest, lines.in_a_row);
    uint32_t* list = reinterpret_cast<uint32_t*>(lines.out) + target * kLine;
    place = atomicAdd(list + kListed, 1);
    if (place < kListed) list[place] = line;
  }
  return __ballot_sync(kWholeWarp, place >= kListed && line < lines.count);
}

__device__ inline void SumList(const Lines& lines, uint32_t target) {
  constexpr int kAtOnce = 8;
  const uint32_t column = threadIdx.x % 32 * 2, at = target * kLine + column;
  const uint2 list = __ldcg(reinterpret_cast<const uint2*>(lines.out + at));
  Pack<float, 2> sum = StreamPack<2>(lines.data + at);
  const uint32_t count = min(__shfl_sync(kWholeWarp, list.y, 31), kListed);
#pragma unroll 1
  for (uint32_t place = 0; place < count; place += kAtOnce) {
    Pack<float, 2> terms[kAtOnce];
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      const uint32_t line = __shfl_sync(kWholeWarp, k % 2 ? list.y : list.x, (place + k) / 2);
      terms[k] = {-0.f, -0.f};
      if (place + k < count) terms[k] = StreamPack<2>(lines.updates + line * kLine + column);
    }
#pragma unroll
    for (const Pack<float, 2>& term : terms) sum[0] += term[0], sum[1] += term[1];
  }
  StorePack(lines.out + at, sum);
}

// It needs a cooperative launch. A block lists the chunks that AccumulateThroughCache gives it.
template <class Index>
__global__ __launch_bounds__(kCacheBlock,
                             kListingBlocks) void ListingKernel(ScatterMap<uint32_t> map,
                                                                IndexArray indices, Lines lines) {
  __shared__ Cache<float> cache;
  __shared__ uint32_t unlisted[kMostChunks];
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const auto* typed = static_cast<const Index*>(indices.data);
  const uint32_t thread = GlobalThread<uint32_t>(), threads = gridDim.x * kCacheBlock;
  const uint32_t packs = lines.count * (kLine / kListPack);

  for (uint32_t at = 4 * thread; at < lines.outputs * kLine; at += 4 * threads) {
    StorePack(lines.out + at, Pack<float, 4>{});
  }
  const bool may_hit = TargetsRepeat<kListPack>(map, indices, packs, cache.owners);
  const bool in_rows = SharedIndex(lines, typed, thread / 32 % lines.count, 1) != kNoIndex;
  const bool lists = __syncthreads_or(in_rows) && !may_hit;
  grid.sync();

  bool any_left = false;
  for (uint32_t turn = threadIdx.x / 32;; turn += kCacheBlock / 32) {
    const uint32_t first = (turn * gridDim.x + blockIdx.x) * kChunk;
    if (first >= lines.count) break;
    const uint32_t left = lists ? ListChunk(lines, map, typed, first) : ~0u;
    if (threadIdx.x % 32 == 0) unlisted[turn] = left;
    any_left |= left != 0;
  }
  grid.sync();

  for (uint32_t target = thread / 32; target < lines.outputs; target += threads / 32) {
    SumList(lines, target);
  }
  grid.sync();

  if (!__syncthreads_or(any_left)) return;
  AccumulateThroughCache<Reduction::kAdd, kListPack>(
      map, indices, UpdateValues<float, float>{lines.updates}, lines.out, packs, cache, may_hit,
      [&](uint32_t turn) { return unlisted[turn] >> (threadIdx.x * kListPack / kLine) & 1; });
}

// Returns false, having done nothing, if the problem or the GPU does not suit the kernel.
inline bool TrySumByLists(Gpu& gpu, const Scatter& s) {
  constexpr int64_t kLeastUpdates = 1 << 24, kShortestLists = 4, kLongestLists = 48;
  const int64_t size = s.updates.size(), mean = size / s.out.size();
  if (size < kLeastUpdates || mean < kShortestLists || mean > kLongestLists) return false;
  const int64_t rows = s.updates.shape[0], width = size / rows;
  const bool broadcast = s.indices.size() == rows && s.indices.shape[0] == rows;
  const bool in_lines = s.axis == 0 && width == Volume(s.out.shape, 1) && width % kLine == 0 &&
                        (broadcast || s.indices.size() == size);
  const bool aligned = Aligned(s.data.data) && Aligned(s.indices.data) && Aligned(s.updates.data) &&
                       Aligned(s.out.data);
  if (!in_lines || !aligned || s.out.data == s.data.data) return false;

  ScatterMap<uint32_t> map(s);
  IndexArray indices(s.indices);
  Lines lines{s.data.as<const float>(),
              s.updates.as<const float>(),
              s.out.as<float>(),
              uint32_t(s.out.size() / kLine),
              uint32_t(size / kLine),
              Divider<uint32_t>(width / kLine),
              broadcast};
  const auto kernel = indices.wide ? ListingKernel<int64_t> : ListingKernel<int32_t>;
  const int64_t blocks = ResidentBlocks(kernel, kCacheBlock);
  if (lines.count > blocks * kMostChunks * kChunk) return false;
  void* arguments[] = {&map, &indices, &lines};
  cudaLaunchCooperativeKernel(kernel, blocks, kCacheBlock, arguments, 0, StreamOf(gpu));
  return cudaGetLastError() == cudaSuccess;
}

}  // namespace tftrt
