// One sort puts every list's candidates in order. Then each list gets a block.
#include "cc/core/cuda.cuh"
#include "cc/ops/common/sort.h"
#include "cc/ops/nms/heap.cuh"
#include "cc/ops/nms/suppression.h"

namespace tftrt {
namespace {

using Variant = Suppression::Variant;

constexpr int kWarp = 32, kThreads = kWarp * kWarp;
constexpr int kLoweringThreads = 256;  // More would mostly work on scores that are far from best.

struct Scratch {
  Scratch(Arena& arena, const Suppression& p)
      : sorter(arena, p.lists() * p.anchors),
        kept_room(p.variant == Variant::kTiled ? p.anchors : p.Room()),
        kept(arena.Take<Box>(p.lists() * kept_room)) {}

  PairSorter<uint64_t> sorter;
  int64_t kept_room;
  Box* kept;
};

struct WriteKey {
  Suppression p;
  uint64_t* keys;
  uint32_t* anchors;

  __device__ void operator()(int64_t i) const {
    const uint32_t list = static_cast<uint32_t>(i) / static_cast<uint32_t>(p.anchors);
    const uint32_t anchor = i - list * p.anchors;
    keys[i] = uint64_t{list} << 32 | ~BoxList(p, list).Order(anchor);
    anchors[i] = anchor;
  }
};

// One list's part of the scratch memory.
struct Candidates {
  const uint64_t* keys;  // Null unless ties matter.
  const uint32_t* anchors;
  Scored* spare;
  Box* kept;
  int count;
};

struct Outcome {
  int count;
  bool tied;  // Whether a result's score is also the next candidate's.
};

__device__ int CountCandidates(const uint64_t* keys, int size) {
  int low = 0;
  while (low < size) {
    const int middle = (low + size) / 2;
    if (static_cast<uint32_t>(keys[middle]) == UINT32_MAX) {
      size = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// Decides on 32 candidates at a time. Each warp compares one with the boxes that were kept, and
// with those before it among the 32. The first warp then settles them in order.
//
// The candidates come in sorted order, or from the first thread's `heap` if there is one.
__device__ Outcome KeepOrSuppress(const BoxList& list, const Candidates& c, Heap<true>* heap) {
  __shared__ Box boxes[kThreads];
  __shared__ int32_t anchors[kThreads];
  __shared__ uint32_t rivals[kWarp], kept_bits, result_bits;
  const int thread = threadIdx.x, warp = thread / kWarp, lane = thread % kWarp;
  const int step = heap ? kWarp : kThreads;
  int kept = 0, count = 0;
  bool tied = false;
  for (int start = 0; start < c.count && count < list.limit; start += step) {
    const int staged = min(step, c.count - start);
    if (heap) {
      for (int i = 0; thread == 0 && i < staged; ++i) anchors[i] = heap->Pop().item;
      __syncthreads();
    } else if (thread < staged) {
      anchors[thread] = c.anchors[start + thread];
    }
    if (thread < staged) boxes[thread] = list.BoxAt(anchors[thread]);
    __syncthreads();

    for (int group = 0; group < staged && count < list.limit; group += kWarp) {
      uint32_t mine = 1u << warp;  // A candidate that has already lost is its own rival.
      if (group + warp < staged) {
        const Box box = boxes[group + warp];
        bool lost = false;
        for (int k = lane; k - lane < kept && !lost; k += kWarp) {
          lost = __any_sync(kWholeWarp, k < kept && list.Suppresses(c.kept[k], box));
        }
        if (!lost) {
          mine =
              __ballot_sync(kWholeWarp, lane < warp && list.Suppresses(boxes[group + lane], box));
        }
      }
      if (lane == 0) rivals[warp] = mine;
      __syncthreads();

      if (warp == 0) {
        uint32_t winners = kWholeWarp;
#pragma unroll
        for (int i = 0; i < kWarp; ++i) winners &= rivals[i] & winners ? ~(1u << i) : kWholeWarp;
        const bool wins = winners >> lane & 1;
        const bool is_result = wins && list.IsResult(boxes[group + lane]);
        const uint32_t results = __ballot_sync(kWholeWarp, is_result), before = (1u << lane) - 1;
        const int slot = count + __popc(results & before), next = start + group + lane + 1;
        if (wins && slot < list.limit)
          c.kept[kept + __popc(winners & before)] = boxes[group + lane];
        if (is_result && slot < list.limit) {
          list.indices[slot] = anchors[group + lane];
          tied |= c.keys && next < c.count && c.keys[next] == c.keys[next - 1];
        }
        if (lane == 0) kept_bits = winners, result_bits = results;
      }
      __syncthreads();
      kept += __popc(kept_bits);
      count = min(count + __popc(result_bits), list.limit);
    }
  }
  tied = __syncthreads_or(tied);
  for (int i = thread; i < count; i += kThreads) list.kept_scores[i] = list.Score(list.indices[i]);
  return {count, tied};
}

// The first thread gets a heap of the candidates, pushed in the order of their anchors.
__device__ Heap<true> MakeHeap(const BoxList& list, int anchors, Scored* memory) {
  __shared__ float scores[kThreads];
  __shared__ uint32_t present[kWarp];
  Heap<true> heap{memory, 0};
  for (int start = 0; start < anchors; start += kThreads) {
    const int anchor = start + threadIdx.x;
    const bool is_candidate = anchor < anchors && list.Order(anchor);
    if (is_candidate) scores[threadIdx.x] = list.Score(anchor);
    const uint32_t bits = __ballot_sync(kWholeWarp, is_candidate);
    if (threadIdx.x % kWarp == 0) present[threadIdx.x / kWarp] = bits;
    __syncthreads();
    for (int word = 0; threadIdx.x == 0 && word < kWarp; ++word) {
      for (uint32_t left = present[word]; left; left &= left - 1) {
        const int i = word * kWarp + __ffs(left) - 1;
        heap.Push({scores[i], start + i});
      }
    }
    __syncthreads();
  }
  return heap;
}

__device__ uint64_t WarpMax(uint64_t value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    const uint64_t other = __shfl_xor_sync(kWholeWarp, value, distance);
    value = other > value ? other : value;
  }
  return value;
}

// The block must synchronize between two calls.
__device__ uint64_t BlockMax(uint64_t value) {
  __shared__ uint64_t of_warps[kWarp];
  value = WarpMax(value);
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  return WarpMax(of_warps[threadIdx.x % kWarp]);
}

// Keeps one box in each round. TensorFlow lowers a score only when it comes to the top of the
// queue, and the order of the factors decides the last bit. So a round first finds the winner, and
// then lowers just those scores that stood above the winner's. `spare` holds each candidate's
// score, and the number of kept boxes that it allows for.
__device__ int KeepOrLower(const BoxList& list, const Candidates& c) {
  const int first = threadIdx.x < kLoweringThreads ? threadIdx.x : c.count;
  for (int i = first; i < c.count; i += kLoweringThreads)
    c.spare[i] = {list.Score(c.anchors[i]), 0};
  for (int count = 0; count < list.limit; ++count) {
    uint64_t best = 0;
    auto for_each_contender = [&](auto visit) {
      for (int i = first; i < c.count; i += kLoweringThreads) {
        const int32_t anchor = c.anchors[i];
        if (Priority(list.Score(anchor), anchor) < best) break;
        const Scored old = c.spare[i];
        if (old.score != old.score || Priority(old.score, anchor) < best) continue;
        const Box box = list.BoxAt(anchor);
        visit(c.spare[i], anchor, list.Lowered(old.score, box, c.kept + old.item, c.kept + count));
      }
    };
    for_each_contender([&](Scored& old, int32_t anchor, float score) {
      // A negative score rises, but only once its turn has come.
      best = std::max(best, Priority(score > old.score ? old.score : score, anchor));
    });
    best = BlockMax(best);
    if (!best) return count;
    for_each_contender([&](Scored& old, int32_t anchor, float score) {
      const bool wins = anchor == static_cast<int32_t>(~best);
      old = {wins ? NAN : score, count};
      if (!wins) return;
      c.kept[count] = list.BoxAt(anchor);
      list.indices[count] = anchor;
      list.kept_scores[count] = score;
    });
    __syncthreads();
  }
  return list.limit;
}

__device__ bool LowersScores(const BoxList& list, const Candidates& c) {
  bool lowers = false;
  for (int i = threadIdx.x; i < c.count && !lowers; i += kThreads) {
    lowers = list.LowersScores(c.anchors[i]);
  }
  return __syncthreads_or(lowers);
}

template <Variant kVariant>
__global__ void __launch_bounds__(kThreads) SuppressKernel(Suppression p, Scratch scratch) {
  p.variant = kVariant;
  const BoxList list(p, blockIdx.x);
  const int64_t offset = blockIdx.x * p.anchors;
  const uint64_t* keys = scratch.sorter.keys + offset;
  const Candidates c{
      kVariant == Variant::kCombined ? keys : nullptr, scratch.sorter.values + offset,
      reinterpret_cast<Scored*>(scratch.sorter.spare_keys + offset),
      scratch.kept + blockIdx.x * scratch.kept_room, list.Visits(CountCandidates(keys, p.anchors))};
  Outcome outcome = kVariant == Variant::kSoft && LowersScores(list, c)
                        ? Outcome{KeepOrLower(list, c), false}
                        : KeepOrSuppress(list, c, nullptr);
  if (kVariant == Variant::kCombined && outcome.tied) {
    Heap<true> heap = MakeHeap(list, p.anchors, c.spare);
    outcome = KeepOrSuppress(list, c, &heap);
  }
  for (int64_t i = outcome.count + threadIdx.x; i < p.size; i += kThreads) {
    list.indices[i] = 0;
    list.kept_scores[i] = 0;
  }
  if (threadIdx.x == 0) p.counts[blockIdx.x] = outcome.count;
}

}  // namespace

void SuppressionWorkspace(Arena& arena, const Suppression& p) { Scratch(arena, p); }

Status Suppress(Gpu& gpu, const Suppression& p) {
  Scratch scratch(gpu.workspace, p);
  PairSorter<uint64_t>& sorter = scratch.sorter;
  if (sorter.size > 0) {
    int bits = 32;
    while ((p.lists() - 1) >> (bits - 32)) ++bits;
    TFTRT_TRY(ForEach(gpu, sorter.size, WriteKey{p, sorter.keys, sorter.values}));
    TFTRT_TRY(sorter.Run(gpu, bits));
  }
  const decltype(&SuppressKernel<Variant::kPlain>) kernels[] = {
      SuppressKernel<Variant::kPlain>, SuppressKernel<Variant::kSoft>,
      SuppressKernel<Variant::kTiled>, SuppressKernel<Variant::kCombined>};
  return Launch(gpu, {p.lists(), kThreads}, kernels[static_cast<int>(p.variant)], p, scratch);
}

}  // namespace tftrt
