// Three paths: all pairs in one block for a short input, a hash table for the order of first
// occurrence, and a radix sort for sorted order.
#include "cc/ops/common/compact.cuh"
#include "cc/ops/common/sort.h"
#include "cc/ops/unique/problem.h"

namespace tftrt {
namespace {

constexpr int kShortInput = 256;
constexpr uint32_t kNone = UINT32_MAX;

template <class Bits>
__global__ __launch_bounds__(kShortInput) void ShortKernel(UniqueProblem<Bits> p, bool sorted) {
  using Key = typename UniqueProblem<Bits>::Key;
  __shared__ Key keys[kShortInput];
  __shared__ bool leads[kShortInput];
  const int i = threadIdx.x, size = p.size;
  const Key key = i < size ? p.KeyOf(p.x[i]) : 0;
  keys[i] = key;
  __syncthreads();

  int first = i, members = 0;
#pragma unroll 8
  for (int j = 0; j < size; ++j) {
    if (keys[j] == key) first = min(first, j), ++members;
  }
  if (p.IsNan(key)) first = i, members = 1;
  const bool leader = i < size && first == i;
  leads[i] = leader;
  const int total = __syncthreads_count(leader);

  int rank = 0;
#pragma unroll 8
  for (int j = 0; j < size; ++j) {
    rank += leads[j] & (sorted && keys[j] != key ? keys[j] < key : j < first);
  }
  if (i < size) p.inverse.Set(i, rank);
  if (leader) p.WriteGroup(rank, i, members);
  p.Finish(total, i, kShortInput);
}

// For each 32 elements: which of them lead a group, and how many leaders come before.
struct Leaders {
  uint2* words;

  Leaders(Arena& arena, const Marks& marks) : words(arena.Take<uint2>(marks.tiles * kBlock)) {}

  // Whether `i` leads. `before` gets the number of leaders ahead of it.
  __device__ bool Find(uint32_t i, uint32_t& before) const {
    const uint2 word = words[i / 32];
    before = word.y + __popc(word.x & ((1u << (i % 32)) - 1));
    return (word.x >> (i % 32)) & 1;
  }
};

// `order` and `starts` are null unless the input was sorted.
template <class Bits>
struct EmitGroups {
  UniqueProblem<Bits> p;
  Leaders leaders;
  const uint32_t* order;
  uint32_t* starts;

  __device__ void operator()(int64_t rank, int64_t position) const {
    p.WriteGroup(rank, order ? order[position] : position, 1);
    if (starts) starts[rank] = position;
  }
  __device__ void Word(int64_t word, uint32_t bits, int64_t rank) const {
    leaders.words[word] = make_uint2(bits, static_cast<uint32_t>(rank));
  }
  __device__ void Finish(int64_t total, int64_t thread, int64_t threads) const {
    p.Finish(total, thread, threads);
  }
};

// ---- Hashing ----

struct HashBuffers {
  HashBuffers(Arena& arena, int64_t size)
      : slot_count(size + size / 2 + 1),
        bytes_to_clear(sizeof(*slots) * (slot_count + 1) + sizeof(*parents) * size),
        slots(reinterpret_cast<unsigned long long*>(arena.Take<char>(bytes_to_clear))),
        parents(slots ? reinterpret_cast<uint32_t*>(slots + DivUp(slot_count, 2) * 2) : nullptr),
        marks(arena, size),
        leaders(arena, marks) {}

  uint64_t slot_count;
  size_t bytes_to_clear;
  unsigned long long* slots;  // A 32-bit tag above the least position seen with that key.
  uint32_t* parents;          // An earlier position with the same key, or kNone.
  Marks marks;
  Leaders leaders;
};

// Links every repeat to an earlier position, so that no later pass has to probe the table again.
// A slot's key never changes and its position only falls, so a stale read is still a true one.
template <class Bits>
__global__ void InsertKernel(UniqueProblem<Bits> p, HashBuffers table, int64_t begin, int64_t end) {
  constexpr bool kTagIsKey = sizeof(Bits) <= 4;
  constexpr unsigned long long kEmpty = ~0ull;
  const int64_t i = begin + GlobalThread();
  if (i >= end) return;
  const auto key = p.KeyOf(p.x[i]);
  if (p.IsNan(key)) return;
  const uint64_t hash = Mix(key);
  const uint32_t tag = static_cast<uint32_t>(kTagIsKey ? key : hash);
  const unsigned long long mine = (static_cast<unsigned long long>(tag) << 32) | i;

  for (uint64_t at = __umul64hi(hash, table.slot_count);;
       at = at + 1 < table.slot_count ? at + 1 : 0) {
    unsigned long long seen = table.slots[at];
    if (seen == kEmpty && (seen = atomicCAS(table.slots + at, kEmpty, mine)) == kEmpty) return;
    if (seen >> 32 != tag) continue;
    if (!kTagIsKey && p.KeyOf(p.x[static_cast<uint32_t>(seen)]) != key) continue;
    if (seen > mine) seen = atomicMin(table.slots + at, mine);
    const uint32_t other = static_cast<uint32_t>(seen), self = static_cast<uint32_t>(i);
    table.parents[max(other, self)] = min(other, self);
    return;
  }
}

struct HasNoParent {
  __device__ bool operator()(uint32_t parent) const { return parent == kNone; }
};

constexpr int kResolveBlock = 512;

// Frequent values tend to appear early, so the first groups are counted in shared memory.
template <class Bits>
__global__ __launch_bounds__(kResolveBlock) void ResolveKernel(UniqueProblem<Bits> p,
                                                               HashBuffers table) {
  constexpr uint32_t kEarly = 1024;
  __shared__ uint32_t early[kEarly];
  for (int r = threadIdx.x; r < kEarly; r += kResolveBlock) early[r] = 0;
  __syncthreads();

  // A count fits in the low half of an int64.
  auto add = [&](uint32_t rank, uint32_t members) {
    if (rank >= p.kept) return;
    atomicAdd(static_cast<uint32_t*>(p.counts.data) + (size_t{rank} << p.counts.wide), members);
  };
  const int lane = threadIdx.x % 32;
  for (int64_t i = GlobalThread(); i - lane < p.size; i += int64_t{gridDim.x} * kResolveBlock) {
    uint32_t repeat_of = kNone;
    if (i < p.size) {
      const uint32_t parent = table.parents[i];
      uint32_t at = parent == kNone ? static_cast<uint32_t>(i) : parent, rank;
      while (!table.leaders.Find(at, rank)) at = table.parents[at];
      p.inverse.Set(i, rank);
      if (parent != kNone) repeat_of = rank;
    }
    // A run of one value costs one atomic for the warp.
    const bool joins = repeat_of == __shfl_sync(kWholeWarp, repeat_of, 0);
    const uint32_t joined = __popc(__ballot_sync(kWholeWarp, joins));
    if (repeat_of == kNone || (joins && lane > 0)) continue;
    if (repeat_of < kEarly) {
      atomicAdd(early + repeat_of, joins ? joined : 1);
    } else {
      add(repeat_of, joins ? joined : 1);
    }
  }
  __syncthreads();
  for (int r = threadIdx.x; r < kEarly; r += kResolveBlock) {
    if (early[r]) add(r, early[r]);
  }
}

template <class Bits>
Status ByHashing(Gpu& gpu, const UniqueProblem<Bits>& p) {
  const HashBuffers table(gpu.workspace, p.size);
  TFTRT_TRY(FillOnGpu(gpu, table.slots, 0xff, table.bytes_to_clear));
  // A head start fills the slots of frequent values before the whole GPU contends for them.
  const int64_t head = p.size > (1 << 17) ? 1 << 12 : 0;
  TFTRT_TRY(Launch(gpu, {head / kBlock}, InsertKernel<Bits>, p, table, int64_t{0}, head));
  TFTRT_TRY(
      Launch(gpu, {DivUp(p.size - head, kBlock)}, InsertKernel<Bits>, p, table, head, p.size));
  TFTRT_TRY(Compact(gpu, table.marks, MarkWhere<uint32_t, HasNoParent>{table.parents, p.size},
                    EmitGroups<Bits>{p, table.leaders, nullptr, nullptr}, p.padded));
  const int64_t blocks = std::min<int64_t>(DivUp(p.size, kResolveBlock), 4 * MultiprocessorCount());
  return Launch(gpu, {blocks, kResolveBlock}, ResolveKernel<Bits>, p, table);
}

// ---- Sorting ----

template <class Bits>
struct SortBuffers {
  SortBuffers(Arena& arena, int64_t size)
      : sorter(arena, size), marks(arena, size), leaders(arena, marks) {}

  PairSorter<typename UniqueProblem<Bits>::Key> sorter;
  Marks marks;
  Leaders leaders;
};

template <class Bits>
struct SortPass {
  UniqueProblem<Bits> p;
  SortBuffers<Bits> buffers;
};

template <class Bits>
struct MakePairs : SortPass<Bits> {
  __device__ void operator()(int64_t i) const {
    this->buffers.sorter.keys[i] = this->p.KeyOf(this->p.x[i]);
    this->buffers.sorter.values[i] = static_cast<uint32_t>(i);
  }
};

template <class Bits>
struct MarkRunStarts : SortPass<Bits> {
  static constexpr int kWidth = 4;

  __device__ uint32_t operator()(int64_t first) const {
    const auto* keys = this->buffers.sorter.keys;
    uint32_t bits = 0;
#pragma unroll
    for (int k = 0; k < kWidth; ++k) {
      const int64_t i = first + k;
      if (i < this->p.size && (i == 0 || keys[i] != keys[i - 1] || this->p.IsNan(keys[i]))) {
        bits |= 1u << k;
      }
    }
    return bits;
  }
};

template <class Bits>
struct ResolveRuns : SortPass<Bits> {
  __device__ void operator()(int64_t i) const {
    const auto& [sorter, marks, leaders] = this->buffers;
    uint32_t before, unused;
    const bool leads = leaders.Find(i, before);
    const uint32_t rank = before + leads - 1;
    this->p.inverse.Set(sorter.values[i], rank);
    if (!leads && rank < this->p.kept && (i + 1 == this->p.size || leaders.Find(i + 1, unused))) {
      this->p.counts.Set(rank, i + 1 - sorter.spare_values[rank]);
    }
  }
};

template <class Bits>
Status BySorting(Gpu& gpu, const UniqueProblem<Bits>& p) {
  SortBuffers<Bits> b(gpu.workspace, p.size);
  TFTRT_TRY(ForEach(gpu, p.size, MakePairs<Bits>{{p, b}}));
  TFTRT_TRY(b.sorter.Run(gpu, 8 * sizeof(Bits)));
  TFTRT_TRY(Compact(gpu, b.marks, MarkRunStarts<Bits>{{p, b}},
                    EmitGroups<Bits>{p, b.leaders, b.sorter.values, b.sorter.spare_values},
                    p.padded));
  return ForEach(gpu, p.size, ResolveRuns<Bits>{{p, b}});
}

template <class Bits>
Status FindUnique(Gpu& gpu, const UniqueProblem<Bits>& p, bool sorted) {
  if (p.size > kMaxSortSize) {
    return Unsupported("on a GPU, x may have at most ", kMaxSortSize, " elements, got ", p.size);
  }
  if (p.size <= kShortInput) return Launch(gpu, {1, kShortInput}, ShortKernel<Bits>, p, sorted);
  return sorted ? BySorting(gpu, p) : ByHashing(gpu, p);
}

}  // namespace

void Unique::Workspace(Arena& arena, const Args& args) const {
  const int64_t elements = std::min(args.in[0].size(), kMaxSortSize);
  if (!sorted) {
    HashBuffers(arena, elements);
  } else if (SizeOf(args.in[0].dtype) == 8) {
    SortBuffers<uint64_t>(arena, elements);
  } else {
    SortBuffers<uint32_t>(arena, elements);
  }
}

Status Unique::Run(Gpu& gpu, const Args& args) const {
  return WithUniqueProblem(*this, args, [&](const auto& p) { return FindUnique(gpu, p, sorted); });
}

}  // namespace tftrt
