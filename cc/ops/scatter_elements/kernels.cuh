// The scatter kernels. scatter.cu chooses among them.
#pragma once

#include "cc/ops/scatter_elements/atomics.cuh"

namespace tftrt {

// The targets of N consecutive updates that share their outer coordinates.
template <class Offset, int N>
struct Targets {
  static constexpr Offset kSkip = ~Offset{0};

  __device__ __forceinline__ Targets(const ScatterMap<Offset>& map, IndexArray indices,
                                     Offset position) {
    Offset base, index_at;
    map.Locate(position, base, index_at);
    int64_t index[N];
    if constexpr (N == 1) {
      index[0] = indices[index_at];
    } else if (map.dims[0].index_step == 0) {
      const int64_t shared = indices[index_at];
      for (int k = 0; k < N; ++k) index[k] = shared;
    } else if (indices.wide) {
      const auto pack = StreamPack<N>(static_cast<const int64_t*>(indices.data) + index_at);
      for (int k = 0; k < N; ++k) index[k] = pack[k];
    } else {
      const auto pack = StreamPack<N>(static_cast<const int32_t*>(indices.data) + index_at);
      for (int k = 0; k < N; ++k) index[k] = pack[k];
    }
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const uint64_t row = map.Row(index[k]);
      at[k] = row < map.axis_size ? base + k * map.dims[0].out_step + Offset(row) * map.axis_step
                                  : kSkip;
    }
  }

  __device__ __forceinline__ bool Adjacent() const {
    bool adjacent = at[0] != kSkip;
#pragma unroll
    for (int k = 1; k < N; ++k) adjacent &= at[k] == at[0] + k;
    return adjacent;
  }

  Offset at[N];
};

// What is scattered: the updates, ones to count them, or their positions to find the last.
template <class T, class Acc>
struct UpdateValues {
  const T* updates;

  template <int N>
  __device__ __forceinline__ Pack<Acc, N> Load(size_t position) const {
    const Pack<T, N> stored = StreamPack<N>(updates + position);
    Pack<Acc, N> values;
#pragma unroll
    for (int k = 0; k < N; ++k) values[k] = stored[k];
    return values;
  }
};

template <class Tally>
struct TallyValues {
  bool positions;  // Counted from one.

  template <int N>
  __device__ __forceinline__ Pack<Tally, N> Load(size_t position) const {
    Pack<Tally, N> values;
#pragma unroll
    for (int k = 0; k < N; ++k) values[k] = positions ? position + k + 1 : 1;
    return values;
  }
};

// Atomics on global memory. The last updates go first, which makes the search for the last
// duplicate cheap.
template <Reduction kReduction, class Acc, class Values, class Offset, int N>
__global__ __launch_bounds__(kBlock) void DirectKernel(ScatterMap<Offset> map, IndexArray indices,
                                                       Values source, Acc* acc, Offset packs) {
  const Offset item = GlobalThread<Offset>();
  if (item >= packs) return;
  const Offset position = (kIsExtreme<kReduction> ? packs - 1 - item : item) * N;
  const auto values = source.template Load<N>(position);
  const Targets<Offset, N> targets(map, indices, position);

  if constexpr (kIsExtreme<kReduction>) {
    Pack<Acc, N> seen;
    if (targets.Adjacent() && Aligned(acc + targets.at[0], alignof(Pack<Acc, N>))) {
      seen = LoadPack<N>(acc + targets.at[0]);
    } else {
#pragma unroll
      for (int k = 0; k < N; ++k) {
        if (targets.at[k] != targets.kSkip) seen[k] = acc[targets.at[k]];
      }
    }
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (targets.at[k] == targets.kSkip) continue;
      AtomicExtreme<kReduction == Reduction::kMax>(acc + targets.at[k], values[k], seen[k]);
    }
  } else {
    if (kReduction == Reduction::kAdd && targets.Adjacent() &&
        TryAtomicSumOfPack(acc + targets.at[0], values)) {
      return;
    }
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (targets.at[k] != targets.kSkip) AtomicReduce<kReduction>(acc + targets.at[k], values[k]);
    }
  }
}

inline constexpr int kCacheBlock = 512;
inline constexpr uint32_t kCacheSlots = 4096;

__device__ __forceinline__ uint32_t SlotOf(uint32_t target) {
  return (target ^ (target >> 5 & 3) ^ (target / kCacheSlots * 1237)) % kCacheSlots;
}

// Whether targets repeat in two stretches of the updates. Filling a cache that no update finds
// again would cost each block thousands of single atomics.
template <int N>
__device__ bool TargetsRepeat(const ScatterMap<uint32_t>& map, IndexArray indices, uint32_t packs,
                              uint32_t* owners) {
  constexpr uint32_t kFree = Targets<uint32_t, N>::kSkip;
  const uint32_t first = GlobalThread<uint32_t>() % packs;
  const uint32_t samples[] = {Targets<uint32_t, N>(map, indices, first * N).at[0],
                              Targets<uint32_t, N>(map, indices, (packs - 1 - first) * N).at[0]};
  for (uint32_t slot = threadIdx.x; slot < kCacheSlots; slot += kCacheBlock) owners[slot] = kFree;
  __syncthreads();
  bool repeats = false;
  for (const uint32_t target : samples) {
    repeats |= target != kFree && atomicCAS(owners + SlotOf(target), kFree, target) == target;
  }
  return __syncthreads_count(repeats) >= kCacheBlock / 16;
}

template <class Acc>
struct Cache {
  uint32_t owners[kCacheSlots];
  Acc partial[kCacheSlots];
};

// Sums and products of many updates. Each block keeps partial results for the first targets that
// it meets in shared memory, so hot targets cost one global atomic a block. A thread that keeps
// missing stops looking. It takes one pack a turn, where `wanted(turn)`.
template <Reduction kReduction, int N, class Acc, class Values, class Wanted>
__device__ __forceinline__ void AccumulateThroughCache(const ScatterMap<uint32_t>& map,
                                                       IndexArray indices, Values source, Acc* acc,
                                                       uint32_t packs, Cache<Acc>& cache,
                                                       bool may_hit, Wanted wanted) {
  constexpr uint32_t kFree = Targets<uint32_t, N>::kSkip;
  constexpr int kPatience = 12;
  auto& [owners, partial] = cache;
  for (uint32_t slot = threadIdx.x; slot < kCacheSlots; slot += kCacheBlock) {
    owners[slot] = kFree;
    partial[slot] = kReduction == Reduction::kMul ? Acc(1) : -Acc(0);
  }
  __syncthreads();

  int misses = may_hit ? 0 : kPatience;
  uint32_t turn = 0;
  for (uint32_t item = GlobalThread<uint32_t>(); item < packs; item += gridDim.x * kCacheBlock) {
    if (!wanted(turn++)) continue;
    const auto values = source.template Load<N>(item * N);
    const Targets<uint32_t, N> targets(map, indices, item * N);
    const bool caching = misses < kPatience;
    if (!caching && kReduction == Reduction::kAdd && targets.Adjacent() &&
        TryAtomicSumOfPack(acc + targets.at[0], values)) {
      continue;
    }
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const uint32_t target = targets.at[k];
      if (target == kFree) continue;
      if (caching) {
        const uint32_t slot = SlotOf(target);
        const uint32_t owner = atomicCAS(owners + slot, kFree, target);
        if (owner == kFree || owner == target) {
          AtomicReduce<kReduction>(partial + slot, values[k]);
          misses = 0;
          continue;
        }
        ++misses;
      }
      AtomicReduce<kReduction>(acc + target, values[k]);
    }
  }
  __syncthreads();
  for (uint32_t slot = threadIdx.x; slot < kCacheSlots; slot += kCacheBlock) {
    if (owners[slot] != kFree) AtomicReduce<kReduction>(acc + owners[slot], partial[slot]);
  }
}

template <Reduction kReduction, class Acc, class Values, int N>
__global__ __launch_bounds__(kCacheBlock) void CachingKernel(ScatterMap<uint32_t> map,
                                                             IndexArray indices, Values source,
                                                             Acc* acc, uint32_t packs,
                                                             bool is_small) {
  __shared__ Cache<Acc> cache;
  const bool may_hit = is_small || TargetsRepeat<N>(map, indices, packs, cache.owners);
  AccumulateThroughCache<kReduction, N>(map, indices, source, acc, packs, cache, may_hit,
                                        [](uint32_t) { return true; });
}

// A stretch of the output, and the stretch of the updates that can reach it.
struct Slab {
  uint32_t outputs, updates;
  uint32_t all_outputs, all_updates;
};

// A block holds its slab in shared memory from start to finish: one launch, and no workspace.
template <Reduction kReduction, class T, int N>
__global__ __launch_bounds__(1024) void SlabKernel(ScatterMap<uint32_t> map, IndexArray indices,
                                                   const T* data, const T* updates, T* out,
                                                   Slab slab) {
  using Acc = Accumulated<T, kReduction>;
  constexpr bool kLastWins = kReduction == Reduction::kNone, kMean = kReduction == Reduction::kMean;
  extern __shared__ uint4 shared[];
  Acc* acc = reinterpret_cast<Acc*>(shared);
  int32_t* tally = reinterpret_cast<int32_t*>(acc + (kLastWins ? 0 : slab.outputs));

  const uint32_t first = blockIdx.x * slab.outputs;
  const uint32_t outputs = min(slab.outputs, slab.all_outputs - first);
#pragma unroll 4
  for (uint32_t i = threadIdx.x; i < outputs; i += blockDim.x) {
    if constexpr (!kLastWins) acc[i] = data[first + i];
    if constexpr (kLastWins || kMean) tally[i] = 0;
  }
  __syncthreads();

  const uint32_t begin = blockIdx.x * slab.updates,
                 end = min(begin + slab.updates, slab.all_updates);
  for (uint32_t position = begin + threadIdx.x * N; position < end; position += blockDim.x * N) {
    Pack<Acc, N> values;
    if constexpr (!kLastWins) values = UpdateValues<T, Acc>{updates}.template Load<N>(position);
    const Targets<uint32_t, N> targets(map, indices, position);
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (targets.at[k] == targets.kSkip) continue;
      const uint32_t i = targets.at[k] - first;
      if constexpr (kLastWins) {
        atomicMax(tally + i, static_cast<int32_t>(position + k + 1));
      } else {
        AtomicReduce<kReduction>(acc + i, values[k]);
        if constexpr (kMean) atomicAdd(tally + i, 1);
      }
    }
  }
  __syncthreads();

#pragma unroll 4
  for (uint32_t i = threadIdx.x; i < outputs; i += blockDim.x) {
    if constexpr (kLastWins) {
      out[first + i] = tally[i] ? updates[tally[i] - 1] : data[first + i];
    } else if constexpr (kMean) {
      out[first + i] = Mean<T>(acc[i], tally[i]);
    } else {
      out[first + i] = T(acc[i]);
    }
  }
}

template <class T, class Tally>
struct TakeWinner {
  const T *data, *updates;
  const Tally* winners;
  T* out;
  __device__ void operator()(int64_t i) const {
    out[i] = winners[i] ? updates[winners[i] - 1] : data[i];
  }
};

template <class T, class Acc, class Tally>
struct TakeMean {
  const Acc* sums;
  const Tally* counts;
  T* out;
  __device__ void operator()(int64_t i) const { out[i] = Mean<T>(sums[i], counts[i]); }
};

// The deterministic path sorts updates by target, and one thread folds each run in order.
struct PairWithTarget {
  ScatterMap<uint64_t> map;
  IndexArray indices;
  uint64_t nowhere;
  uint64_t* targets;
  uint32_t* positions;
  __device__ void operator()(int64_t i) const {
    targets[i] = min(Targets<uint64_t, 1>(map, indices, i).at[0], nowhere);
    positions[i] = static_cast<uint32_t>(i);
  }
};

template <Reduction kReduction, class T, class Acc>
struct FoldRun {
  const uint64_t* targets;
  const uint32_t* positions;
  int64_t size;
  uint64_t nowhere;
  const T* updates;
  Acc* acc;
  __device__ void operator()(int64_t i) const {
    const uint64_t target = targets[i];
    if (target == nowhere || (i > 0 && targets[i - 1] == target)) return;
    Acc value = acc[target];
    for (; i < size && targets[i] == target; ++i) {
      value = Combine<kReduction, Acc>(value, updates[positions[i]]);
    }
    acc[target] = value;
  }
};

struct FindBadIndex {
  ScatterMap<uint64_t> map;
  IndexArray indices;
  unsigned long long* first;
  __device__ void operator()(int64_t i) const {
    if (map.Row(indices[i]) >= map.axis_size) atomicMin(first, static_cast<unsigned long long>(i));
  }
};

}  // namespace tftrt
