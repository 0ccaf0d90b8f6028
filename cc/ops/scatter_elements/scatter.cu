#include <optional>

#include "cc/ops/common/sort.h"
#include "cc/ops/scatter_elements/kernels.cuh"
#include "cc/ops/scatter_elements/lists.cuh"

namespace tftrt {
namespace {

constexpr int kPack = 4;

bool IsLarge(const Scatter& s) { return std::max(s.out.size(), s.updates.size()) > kMax32BitSize; }

bool NeedsFixedOrder(const Scatter& s) {
  return s.deterministic && IsFloat(s.data.dtype) &&
         (s.reduction == Reduction::kAdd || s.reduction == Reduction::kMul ||
          s.reduction == Reduction::kMean);
}

template <class T, Reduction kReduction>
struct Buffers {
  using Acc = Accumulated<T, kReduction>;
  static constexpr bool kInPlace = std::is_same_v<Acc, T>;
  static constexpr bool kTallies = kReduction == Reduction::kNone || kReduction == Reduction::kMean;

  Buffers(Arena& arena, const Scatter& s)
      : acc(kInPlace ? s.out.as<Acc>() : arena.Take<Acc>(s.out.size())),
        tally_bytes(kTallies ? s.out.size() * (IsLarge(s) ? 8 : 4) : 0),
        tally(arena.Take<char>(tally_bytes)),
        first_bad(arena.Take<unsigned long long>(s.validate)) {
    if (NeedsFixedOrder(s)) sorter.emplace(arena, std::min(s.updates.size(), kMaxSortSize));
  }

  Acc* acc;
  size_t tally_bytes;
  void* tally;
  unsigned long long* first_bad;
  std::optional<PairSorter<uint64_t>> sorter;
};

bool CanPack(const Scatter& s, const ScatterMap<uint32_t>& map) {
  return map.dims[0].extent.divisor % kPack == 0 && Aligned(s.updates.data) &&
         (map.dims[0].index_step == 0 || Aligned(s.indices.data));
}

Status Validate(Gpu& gpu, const Scatter& s, unsigned long long* first_bad) {
  auto read = [&](auto& to, const void* from) {
    TFTRT_TRY(Check(cudaMemcpyAsync(&to, from, sizeof(to), cudaMemcpyDeviceToHost, StreamOf(gpu))));
    return Check(cudaStreamSynchronize(StreamOf(gpu)));
  };
  TFTRT_TRY(FillOnGpu(gpu, first_bad, 0xff, sizeof(*first_bad)));
  TFTRT_TRY(ForEach(gpu, s.indices.size(),
                    FindBadIndex{ScatterMap<uint64_t>(s), IndexArray(s.indices), first_bad}));
  int64_t position;
  TFTRT_TRY(read(position, first_bad));
  if (position < 0) return Ok();
  return Dispatch(IndexTypes{}, s.indices.dtype, [&](auto value) {
    TFTRT_TRY(read(value, s.indices.as<decltype(value)>() + position));
    return s.BadIndex(position, value);
  });
}

template <Reduction kReduction, int N, class Acc, class Values>
Status Accumulate32(Gpu& gpu, const Scatter& s, const ScatterMap<uint32_t>& map, Values values,
                    Acc* acc) {
  const uint32_t packs = s.updates.size() / N;
  if constexpr (!kIsExtreme<kReduction>) {
    // A cache pays where the output is small enough to be hot, and costs next to nothing where
    // each block has many updates for each slot. Products would wait on it, so they need the first.
    const int64_t per_slot = s.updates.size() / (int64_t{kCacheSlots} * MultiprocessorCount());
    const bool hot = s.out.size() <= 2 * kCacheSlots;
    if (hot ? per_slot >= 1 : per_slot >= 64 && kReduction != Reduction::kMul) {
      const auto kernel = CachingKernel<kReduction, Acc, Values, N>;
      const int64_t blocks =
          std::min(ResidentBlocks(kernel, kCacheBlock), s.updates.size() / kCacheSlots);
      return Launch(gpu, {blocks, kCacheBlock}, kernel, map, IndexArray(s.indices), values, acc,
                    packs, hot);
    }
  }
  return Launch(gpu, {DivUp(packs, kBlock)}, DirectKernel<kReduction, Acc, Values, uint32_t, N>,
                map, IndexArray(s.indices), values, acc, packs);
}

template <Reduction kReduction, class Acc, class Values>
Status Accumulate(Gpu& gpu, const Scatter& s, Values values, Acc* acc) {
  if (IsLarge(s)) {
    return Launch(gpu, {DivUp(s.updates.size(), kBlock)},
                  DirectKernel<kReduction, Acc, Values, uint64_t, 1>, ScatterMap<uint64_t>(s),
                  IndexArray(s.indices), values, acc, uint64_t(s.updates.size()));
  }
  const ScatterMap<uint32_t> map(s);
  // A product waits for each atomic, so it does best with one to a thread.
  if constexpr (kReduction != Reduction::kMul) {
    if (CanPack(s, map)) return Accumulate32<kReduction, kPack>(gpu, s, map, values, acc);
  }
  return Accumulate32<kReduction, 1>(gpu, s, map, values, acc);
}

template <Reduction kReduction, class T, class Acc>
Status AccumulateInOrder(Gpu& gpu, const Scatter& s, PairSorter<uint64_t>& sorter, Acc* acc) {
  const int64_t size = s.updates.size();
  if (size > kMaxSortSize) {
    return Unsupported("op determinism allows at most ", kMaxSortSize, " updates, got ", size);
  }
  const uint64_t nowhere = s.out.size();
  TFTRT_TRY(ForEach(gpu, size,
                    PairWithTarget{ScatterMap<uint64_t>(s), IndexArray(s.indices), nowhere,
                                   sorter.keys, sorter.values}));
  TFTRT_TRY(sorter.Run(gpu, 64 - __builtin_clzll(nowhere)));
  return ForEach(gpu, size,
                 FoldRun<kReduction, T, Acc>{sorter.keys, sorter.values, size, nowhere,
                                             s.updates.as<const T>(), acc});
}

// Slabs suit a problem whose parts fit in shared memory, and are either many or small.
std::optional<Slab> ChooseSlab(const Scatter& s, size_t bytes_per_output) {
  constexpr int64_t kSharedBytes = 48 << 10, kLeastWork = 2048;
  // Float atomics are slow in shared memory, and this case needs only two launches without it.
  const bool plain_sum = s.reduction == Reduction::kAdd && s.data.dtype == DType::kFloat32;
  const int64_t few_updates = plain_sum ? 1024 : 16 << 10;
  if (IsLarge(s) || NeedsFixedOrder(s)) return std::nullopt;
  if (!std::equal(s.out.shape.begin(), s.out.shape.begin() + s.axis, s.updates.shape.begin())) {
    return std::nullopt;
  }
  const int64_t parts = Volume(s.out.shape, 0, s.axis), sms = MultiprocessorCount();
  const int64_t outputs = s.out.size() / parts, updates = s.updates.size() / parts;
  if (outputs * bytes_per_output > kSharedBytes || (parts < sms && updates > few_updates)) {
    return std::nullopt;
  }
  const int64_t group =
      std::clamp<int64_t>(kLeastWork / std::max(outputs, updates), 1, DivUp(parts, sms));
  return Slab{uint32_t(group * outputs), uint32_t(group * updates), uint32_t(s.out.size()),
              uint32_t(s.updates.size())};
}

template <class T, Reduction kReduction>
Status RunSlabs(Gpu& gpu, const Scatter& s, const Slab& slab, size_t bytes_per_output) {
  const ScatterMap<uint32_t> map(s);
  const bool packed = CanPack(s, map) && slab.updates % kPack == 0;
  const int64_t blocks = DivUp(slab.all_outputs, slab.outputs);
  const int64_t work = std::max(slab.outputs, slab.updates);
  const int64_t per_thread = blocks > 2 * MultiprocessorCount() ? 8 : 2;
  const unsigned threads = std::min<int64_t>(DivUp(work, 32 * per_thread) * 32, 1024);
  return Launch(gpu, {blocks, threads, slab.outputs * bytes_per_output},
                packed ? SlabKernel<kReduction, T, kPack> : SlabKernel<kReduction, T, 1>, map,
                IndexArray(s.indices), s.data.as<const T>(), s.updates.as<const T>(), s.out.as<T>(),
                slab);
}

// The second half of kNone and kMean: find each target's last update, or count its updates.
template <class Tally, class T, Reduction kReduction>
Status FinishWithTally(Gpu& gpu, const Scatter& s, const Buffers<T, kReduction>& buffers) {
  using Acc = Accumulated<T, kReduction>;
  auto* tally = static_cast<Tally*>(buffers.tally);
  TFTRT_TRY(FillOnGpu(gpu, tally, 0, buffers.tally_bytes));
  if constexpr (kReduction == Reduction::kNone) {
    TFTRT_TRY(Accumulate<Reduction::kMax>(gpu, s, TallyValues<Tally>{true}, tally));
    return ForEach(
        gpu, s.out.size(),
        TakeWinner<T, Tally>{s.data.as<const T>(), s.updates.as<const T>(), tally, s.out.as<T>()});
  } else {
    TFTRT_TRY(Accumulate<Reduction::kAdd>(gpu, s, TallyValues<Tally>{false}, tally));
    return ForEach(gpu, s.out.size(), TakeMean<T, Acc, Tally>{buffers.acc, tally, s.out.as<T>()});
  }
}

template <class T, Reduction kReduction>
Status Run(Gpu& gpu, const Scatter& s) {
  using B = Buffers<T, kReduction>;
  using Acc = typename B::Acc;
  B buffers(gpu.workspace, s);
  if (s.validate && s.updates.size() > 0) TFTRT_TRY(Validate(gpu, s, buffers.first_bad));
  if (s.out.size() == 0 || s.updates.size() == 0) {
    return CopyOnGpu(gpu, s.out.data, s.data.data, s.out.bytes());
  }

  constexpr size_t kSlabBytes =
      (kReduction == Reduction::kNone ? 0 : sizeof(Acc)) + 4 * B::kTallies;
  if (const auto slab = ChooseSlab(s, kSlabBytes)) {
    return RunSlabs<T, kReduction>(gpu, s, *slab, kSlabBytes);
  }

  if constexpr (kReduction == Reduction::kAdd && std::is_same_v<T, float>) {
    if (!IsLarge(s) && !NeedsFixedOrder(s) && TrySumByLists(gpu, s)) return Ok();
  }

  if constexpr (kReduction != Reduction::kNone) {
    constexpr Reduction kFold = kReduction == Reduction::kMean ? Reduction::kAdd : kReduction;
    if (static_cast<void*>(buffers.acc) != s.data.data) {
      TFTRT_TRY(Transform(gpu, s.data.as<const T>(), buffers.acc, s.out.size(), ConvertTo<Acc>{}));
    }
    TFTRT_TRY(buffers.sorter
                  ? AccumulateInOrder<kFold, T>(gpu, s, *buffers.sorter, buffers.acc)
                  : Accumulate<kFold>(gpu, s, UpdateValues<T, Acc>{s.updates.as<const T>()},
                                      buffers.acc));
  }
  if constexpr (B::kTallies) {
    return IsLarge(s) ? FinishWithTally<int64_t>(gpu, s, buffers)
                      : FinishWithTally<int32_t>(gpu, s, buffers);
  } else if constexpr (!B::kInPlace) {
    return Transform(gpu, static_cast<const Acc*>(buffers.acc), s.out.as<T>(), s.out.size(),
                     ConvertTo<T>{});
  } else {
    return Ok();
  }
}

}  // namespace

void ScatterWorkspace(Arena& arena, const Scatter& s) {
  (void)DispatchScatter(s, [&](auto tag, auto reduction) {
    Buffers<decltype(tag), decltype(reduction)::value>(arena, s);
    return Ok();
  });
}

Status RunScatter(Gpu& gpu, const Scatter& s) {
  return DispatchScatter(s, [&](auto tag, auto reduction) {
    return Run<decltype(tag), decltype(reduction)::value>(gpu, s);
  });
}

}  // namespace tftrt
