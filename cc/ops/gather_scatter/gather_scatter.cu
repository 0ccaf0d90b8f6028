#include <optional>

#include "cc/ops/common/sort.h"
#include "cc/ops/gather_scatter/gather_scatter.h"
#include "cc/ops/scatter_elements/atomics.cuh"

namespace tftrt {
namespace {

constexpr int kPack = 4;   // Columns to a thread, which one atomic can add.
constexpr int kBatch = 4;  // Edges whose loads a thread has under way at once.
constexpr int64_t kMostBatches = 16;

// Columns [column, column + N) of an edge's message. `head` is their place among its weights.
template <int N, class T>
__device__ __forceinline__ Pack<float, N> Message(const Messages<T>& m, int64_t edge,
                                                  int64_t column, int64_t head) {
  Pack<float, N> message;
  if (const T* row = m.Source(edge)) {
    const Pack<T, N> stored = LoadPack<N>(row + column);
#pragma unroll
    for (int k = 0; k < N; ++k) message[k] = stored[k];
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) message[k] = m.stray;
  }
  if (m.own && m.Target(edge) < m.rows) {
    const Pack<T, N> own = LoadPack<N>(m.own + m.Target(edge) * m.width + column);
#pragma unroll
    for (int k = 0; k < N; ++k) message[k] = Leaked(message[k] + float(own[k]), m.slope);
  }
  if (!m.weights) return message;
  const T* weights = m.weights + edge * m.weight_step + head;
  if (m.span == 1) {
    const Pack<T, N> stored = LoadPack<N>(weights);
#pragma unroll
    for (int k = 0; k < N; ++k) message[k] *= float(stored[k]);
  } else {
    const float weight = *weights;
#pragma unroll
    for (int k = 0; k < N; ++k) message[k] *= weight;
  }
  return message;
}

// A thread takes N columns of a strip of edges. It adds up neighbours that share a target, so
// sorted edges cost few atomics. `counts` may be null.
template <class T, int N>
__global__ __launch_bounds__(kBlock) void AddKernel(Messages<T> m, int64_t strip, float* sums,
                                                    unsigned long long* counts) {
  const int64_t packs = m.width / N, first = GlobalThread() / packs * strip;
  if (first >= m.edges) return;
  const int64_t column = GlobalThread() % packs * N, head = column / m.span;
  const int64_t end = first + strip < m.edges ? first + strip : m.edges;

  uint64_t target = m.rows;
  unsigned count = 0;
  Pack<float, N> sum = {};
  auto flush = [&] {
    if (target == m.rows) return;
    float* place = sums + target * m.width + column;
    if (!TryAtomicSumOfPack(place, sum)) {
#pragma unroll
      for (int k = 0; k < N; ++k) atomicAdd(place + k, sum[k]);
    }
    if (counts && column == 0) atomicAdd(counts + target, static_cast<unsigned long long>(count));
  };

  for (int64_t start = first; start < end; start += kBatch) {
    uint64_t targets[kBatch];
    Pack<float, N> messages[kBatch];
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const int64_t edge = start + b < end ? start + b : start;
      targets[b] = start + b < end ? m.Target(edge) : m.rows;
      messages[b] = Message<N>(m, edge, column, head);
    }
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      if (targets[b] == m.rows) continue;
      if (targets[b] != target) {
        flush();
        target = targets[b], count = 0, sum = {};
      }
#pragma unroll
      for (int k = 0; k < N; ++k) sum[k] += messages[b][k];
      ++count;
    }
  }
  flush();
}

template <class T, int N>
__global__ __launch_bounds__(kBlock) void CombineKernel(Messages<T> m, const float* sums,
                                                        const unsigned long long* counts, T* out) {
  const uint64_t first = GlobalThread() * N;
  if (first >= m.rows * m.width) return;
  const uint64_t count = counts ? counts[first / m.width] : 0;
  const Pack<float, N> sum = LoadPack<N>(sums + first);
  Pack<T, N> result;
#pragma unroll
  for (int k = 0; k < N; ++k) result[k] = m.Combined(sum[k], count);
  StorePack(out + first, result);
}

// The deterministic path sorts the edges by target, and one thread adds up each run in order.
template <class T>
struct PairWithTarget {
  Messages<T> m;
  uint32_t *targets, *edges;
  __device__ void operator()(int64_t i) const {
    targets[i] = static_cast<uint32_t>(m.Target(i));
    edges[i] = static_cast<uint32_t>(i);
  }
};

template <class T>
struct AddRun {
  Messages<T> m;
  const uint32_t *targets, *edges;
  T* out;
  __device__ void operator()(int64_t i) const {
    const int64_t row = i / m.width, column = i % m.width, head = column / m.span;
    int64_t first = 0;
    for (int64_t last = m.edges; first < last;) {
      const int64_t middle = (first + last) / 2;
      targets[middle] < row ? first = middle + 1 : last = middle;
    }
    float sum = 0;
    int64_t at = first;
    for (; at < m.edges && targets[at] == row; ++at) {
      sum = __fadd_rn(sum, Message<1>(m, edges[at], column, head)[0]);  // Rounds as a CPU does.
    }
    out[i] = m.Combined(sum, at - first);
  }
};

// A plain float32 sum is taken in the output. Otherwise the counts follow the sums, so that one
// call clears both.
struct Buffers {
  Buffers(Arena& arena, const GatherScatter& op, const Args& args) {
    const Tensor& out = args.out[0];
    const bool counted = op.combiner != GatherScatter::Combiner::kSum;
    if (args.deterministic) {
      sorter.emplace(arena, std::min(args.in[2].size(), kMaxSortSize));
    } else if (out.dtype == DType::kFloat32 && !counted) {
      sums = out.as<float>();
      bytes = out.bytes();
    } else {
      const int64_t sum_words = DivUp(out.size(), 2), words = sum_words + counted * out.shape[0];
      auto* memory = arena.Take<unsigned long long>(words);
      sums = reinterpret_cast<float*>(memory);
      counts = counted && memory ? memory + sum_words : nullptr;
      bytes = words * sizeof(*memory);
    }
  }

  float* sums = nullptr;
  unsigned long long* counts = nullptr;
  size_t bytes = 0;
  std::optional<PairSorter<uint32_t>> sorter;
};

template <class T>
Status AddInOrder(Gpu& gpu, const Messages<T>& m, PairSorter<uint32_t>& sorter, T* out) {
  if (std::max<int64_t>(m.edges, m.rows) > kMaxSortSize) {
    return Unsupported("op determinism allows at most ", kMaxSortSize, " edges and rows");
  }
  TFTRT_TRY(ForEach(gpu, m.edges, PairWithTarget<T>{m, sorter.keys, sorter.values}));
  TFTRT_TRY(sorter.Run(gpu, 64 - __builtin_clzll(m.rows)));
  return ForEach(gpu, m.rows * m.width, AddRun<T>{m, sorter.keys, sorter.values, out});
}

template <int N, class T>
Status AddAtomically(Gpu& gpu, const Messages<T>& m, const Buffers& buffers, T* out) {
  // Strips grow only while there are threads enough to fill the GPU twice.
  const int64_t packs = m.width / N, threads = int64_t{4096} * MultiprocessorCount();
  const int64_t strip =
      kBatch * std::clamp<int64_t>(m.edges * packs / (kBatch * threads), 1, kMostBatches);
  TFTRT_TRY(FillOnGpu(gpu, buffers.sums, 0, buffers.bytes));
  TFTRT_TRY(Launch(gpu, {DivUp(DivUp(m.edges, strip) * packs, kBlock)}, AddKernel<T, N>, m, strip,
                   buffers.sums, buffers.counts));
  if (static_cast<void*>(buffers.sums) == out) return Ok();
  return Launch(gpu, {DivUp(static_cast<int64_t>(m.rows) * packs, kBlock)}, CombineKernel<T, N>, m,
                buffers.sums, buffers.counts, out);
}

template <class T>
bool CanPack(const Messages<T>& m, const T* out) {
  constexpr size_t kBytes = kPack * sizeof(T);
  const bool weights_fit = m.span == 1 ? Aligned(m.weights, kBytes) : m.span % kPack == 0;
  return m.width % kPack == 0 && weights_fit && Aligned(m.table, kBytes) &&
         Aligned(m.own, kBytes) && Aligned(out, kBytes);
}

}  // namespace

void GatherScatter::Workspace(Arena& arena, const Args& args) const { Buffers(arena, *this, args); }

Status GatherScatter::Run(Gpu& gpu, const Args& args) const {
  const Tensor& out = args.out[0];
  if (out.size() == 0) return Ok();
  if (args.in[2].size() == 0) return FillOnGpu(gpu, out.data, 0, out.bytes());
  Buffers buffers(gpu.workspace, *this, args);
  return Dispatch(Types{}, out.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Messages<T> m(*this, args);
    if (buffers.sorter) return AddInOrder(gpu, m, *buffers.sorter, out.as<T>());
    return CanPack(m, out.as<T>()) ? AddAtomically<kPack>(gpu, m, buffers, out.as<T>())
                                   : AddAtomically<1>(gpu, m, buffers, out.as<T>());
  });
}

}  // namespace tftrt
