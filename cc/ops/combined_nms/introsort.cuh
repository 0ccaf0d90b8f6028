// The start of what libstdc++'s std::sort gives for falling scores, equal ones included, by a
// block.
#pragma once

#include <cub/block/block_scan.cuh>

#include "cc/ops/nms/heap.cuh"

namespace tftrt {

// Every thread of the block makes the same calls.
template <int kThreads>
struct BlockIntrosort {
  static constexpr int kRun = 16;  // A range this short is left to a stable sort.

  Scored* items;
  int32_t *low_places, *high_places;  // Scratch, as long as `items`.
  int size;

  // Calls `emit(place, item)` once for each of the first `wanted` places of the sorted order.
  template <class Emit>
  __device__ void Run(int wanted, const Emit& emit) const {
    SplitIntoRuns(wanted);
    for (int i = threadIdx.x; i < min(size, wanted + kRun); i += kThreads) {
      const Scored item = items[i];
      int place = i;
      for (int j = max(i - kRun, 0); j < i; ++j) place -= items[j].score < item.score;
      for (int j = i + 1; j < min(i + kRun, size); ++j) place += items[j].score > item.score;
      if (place < wanted) emit(place, item);
    }
  }

 private:
  __device__ void SplitIntoRuns(int wanted) const {
    struct Range {
      int end, splits_left;
    } pending[64];
    int top = 0;
    pending[0] = {size, 2 * (31 - __clz(size))};
    for (int first = 0; first < wanted;) {
      Range& range = pending[top];
      if (range.end - first > kRun && range.splits_left > 0) {
        --range.splits_left;
        pending[++top] = {Split(first, range.end), range.splits_left};
        continue;
      }
      if (range.end - first > kRun) {
        if (threadIdx.x == 0) Heap<false>{items + first, range.end - first}.Sort();
        __syncthreads();
      }
      first = pending[top--].end;
    }
  }

  __device__ void Swap(int a, int b) const {
    const Scored held = items[a];
    items[a] = items[b];
    items[b] = held;
  }

  __device__ int Median(int a, int b, int c) const {
    const float x = items[a].score, y = items[b].score, z = items[c].score;
    if (x > y) return y > z ? b : x > z ? c : a;
    return x > z ? a : y > z ? c : b;
  }

  // Hoare's partition. Its two cursors swap the k-th item from the left that is not above the pivot
  // with the k-th from the right that is not below it, until they meet. Those pairs are
  // independent.
  __device__ int Split(int first, int end) const {
    using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename Scan::TempStorage storage;
    if (threadIdx.x == 0) Swap(first, Median(first + 1, first + (end - first) / 2, end - 1));
    __syncthreads();
    const float pivot = items[first].score;
    int lows = 0, highs = 0;
    for (int start = first + 1; start < end; start += kThreads) {
      const int i = start + threadIdx.x;
      const bool low = i < end && items[i].score <= pivot,
                 high = i < end && items[i].score >= pivot;
      int before, all;
      Scan(storage).ExclusiveSum(low | high << 16, before, all);
      if (low) low_places[lows + (before & 0xffff)] = i;
      if (high) high_places[highs + (before >> 16)] = i;
      lows += all & 0xffff;
      highs += all >> 16;
      __syncthreads();
    }
    int swaps = 0;
    for (int start = 0; start == swaps; start += kThreads) {
      const int k = start + threadIdx.x;
      const bool apart = k < min(lows, highs) && low_places[k] < high_places[highs - 1 - k];
      if (apart) Swap(low_places[k], high_places[highs - 1 - k]);
      swaps += __syncthreads_count(apart);
    }
    return min(swaps < lows ? low_places[swaps] : end,
               swaps > 0 ? high_places[highs - swaps] : end);
  }
};

}  // namespace tftrt
