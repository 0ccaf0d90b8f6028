// Each block plans the copy for itself, which spares a second launch. Each thread then writes
// aligned packs of the output, wherever their elements lie in x.
#include "cc/core/cuda.cuh"
#include "cc/ops/dynamic_strided_slice/plan.h"

namespace tftrt {
namespace {

constexpr int kSmallSlice = 1 << 15, kSmallBlock = 128;

// Reads from any address, through the aligned words that cover it. Without kShifts the address
// is a multiple of four.
template <bool kShifts>
__device__ __forceinline__ Pack<uint32_t, 4> Load16Bytes(const void* from) {
  const auto* at = reinterpret_cast<const uint32_t*>(uintptr_t(from) & ~uintptr_t{3});
  Pack<uint32_t, 4> words;
  if (Aligned(at)) {
    words = BitCast<Pack<uint32_t, 4>>(__ldg(reinterpret_cast<const uint4*>(at)));
  } else {
#pragma unroll
    for (int k = 0; k < 4; ++k) words[k] = __ldg(at + k);
  }
  if constexpr (kShifts) {
    const uint32_t last = Aligned(from, 4) ? 0 : __ldg(at + 4);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      words[k] = __funnelshift_r(words[k], k < 3 ? words[k + 1] : last, uintptr_t(from) % 4 * 8);
    }
  }
  return words;
}

// Offsets are unsigned, so a negative step wraps around to the right place.
template <class Offset>
struct alignas(16) Axis {
  Divider<Offset> extent;
  Offset length, step;
};

template <class Bits, class Offset>
struct Source {
  const Bits* __restrict__ x;
  Offset x_size, start;
  Bits fill;
  int rank;
  Axis<Offset> inner;
  const Axis<Offset>* axes;

  // Finds output element `i` in x. Returns how many elements of its row come from x, from it on.
  __device__ __forceinline__ Offset Locate(Offset i, Offset& offset) const {
    const Offset column = Peel(i, inner.extent);
    bool inside = column < inner.length;
    offset = start + column * inner.step;
#pragma unroll 1
    for (int d = 1; d < rank; ++d) {
      const Axis<Offset> axis = axes[d];
      const Offset at = Peel(i, axis.extent);
      inside &= at < axis.length;
      offset += at * axis.step;
    }
    return inside ? inner.length - column : 0;
  }

  __device__ __forceinline__ Bits Element(Offset i) const {
    Offset offset;
    return Locate(i, offset) ? x[offset] : fill;
  }

  template <int N>
  __device__ __forceinline__ Pack<Bits, N> Gather(Offset i) const {
    constexpr bool kShifts = sizeof(Bits) < 4;
    Pack<Bits, N> pack;
    Offset offset;
    if (Locate(i, offset) < N) {
#pragma unroll
      for (int k = 0; k < N; ++k) pack[k] = Element(i + k);
      return pack;
    }
    if constexpr (N > 1) {
      // The words that cover the pack must lie inside x.
      if (inner.step == 1 && (!kShifts || (offset >= 4 && offset + N + 4 <= x_size))) {
        return BitCast<Pack<Bits, N>>(Load16Bytes<kShifts>(x + offset));
      }
    }
#pragma unroll
    for (int k = 0; k < N; ++k) pack[k] = x[static_cast<Offset>(offset + k * inner.step)];
    return pack;
  }
};

template <class Bits, class Offset, int N>
__global__ __launch_bounds__(kBlock) void SliceKernel(const __grid_constant__ SliceRequest request,
                                                      const Bits* __restrict__ x, Offset x_size,
                                                      Bits* __restrict__ y, Bits fill) {
  __shared__ SliceAxis resolved[kMaxRank];
  __shared__ SlicePlan plan;
  __shared__ Axis<Offset> axes[kMaxRank];
  const int lane = threadIdx.x;
  if (lane < 32) {
    if (lane < request.rank) resolved[lane] = request.Resolve(lane, blockIdx.x == 0);
    __syncwarp();
    if (lane == 0) plan.Build(resolved, request.rank);
    __syncwarp();
    if (lane < plan.rank) {
      const SliceAxis axis = plan.axes[lane];
      axes[lane] = {Divider<Offset>(axis.extent), Offset(axis.length), Offset(axis.step)};
    }
  }
  __syncthreads();

  const Source<Bits, Offset> source{x, x_size, Offset(plan.start), fill, plan.rank, axes[0], axes};
  const Offset size = plan.size, packed = size / N * N;

  if (N > 1 && GlobalThread<Offset>() < size - packed) {
    y[packed + GlobalThread<Offset>()] = source.Element(packed + GlobalThread<Offset>());
  }
  // A full GPU of threads hides the latency. More packs to a thread cost registers, and speed.
  for (Offset i = GlobalThread<Offset>() * N; i < packed; i += Offset(gridDim.x) * kBlock * N) {
    StorePack(y + i, source.template Gather<N>(i));
  }
}

// A small copy is all latency. Each warp resolves the axes, one to a lane, and each thread then
// finds its one element.
template <class Bits>
__global__ void SmallSliceKernel(const __grid_constant__ SliceRequestOf<int32_t> request,
                                 const Bits* __restrict__ x, Bits* __restrict__ y, Bits fill) {
  const uint32_t i = GlobalThread<uint32_t>();
  const int lane = i % 32;
  SliceAxisOf<int32_t> own{1, 1, 0, 0};
  if (lane < request.rank) own = request.Resolve(lane, i < 32);
  if (__any_sync(kWholeWarp, own.extent == 0)) return;
  uint32_t rest = i, offset = 0;
  bool inside = true;
#pragma unroll 1
  for (int d = request.rank - 1; d >= 0; --d) {
    auto of_axis = [d](uint32_t value) { return __shfl_sync(kWholeWarp, value, d); };
    const uint32_t extent = of_axis(own.extent), at = rest % extent;
    rest /= extent;
    inside &= at < of_axis(own.length);
    offset += of_axis(own.start) + at * of_axis(own.step);
  }
  if (rest == 0) y[i] = inside ? x[offset] : fill;
}

template <class Bits, class Offset, int N>
Status Copy(Gpu& gpu, const DynamicStridedSlice& op, const Args& args) {
  const Tensor &x = args.in[0], &y = args.out[0];
  const auto kernel = SliceKernel<Bits, Offset, N>;
  const int64_t blocks =
      std::clamp<int64_t>(DivUp(y.size(), kBlock * N), 1, ResidentBlocks(kernel));
  return Launch(gpu, {blocks}, kernel, SliceRequest(op, args), x.as<const Bits>(), Offset(x.size()),
                y.as<Bits>(), static_cast<Bits>(BitsOf(op.fill_value, x.dtype)));
}

}  // namespace

Status DynamicStridedSlice::Run(Gpu& gpu, const Args& args) const {
  TFTRT_TRY(CheckLengthsFit(*this, args));
  const Tensor &x = args.in[0], &y = args.out[0];
  return DispatchWidth(x.dtype, [&](auto bits) {
    using Bits = decltype(bits);
    if (0 < y.size() && y.size() <= kSmallSlice && 0 < x.size() && x.size() < (1 << 30)) {
      return Launch(gpu, {DivUp(y.size(), kSmallBlock), kSmallBlock}, SmallSliceKernel<Bits>,
                    SliceRequestOf<int32_t>(*this, args), x.as<const Bits>(), y.as<Bits>(),
                    static_cast<Bits>(BitsOf(fill_value, x.dtype)));
    }
    if (!Aligned(y.data)) return Copy<Bits, uint64_t, 1>(gpu, *this, args);
    return std::max(x.size(), y.size()) <= kMax32BitSize
               ? Copy<Bits, uint32_t, kPackSize<Bits>>(gpu, *this, args)
               : Copy<Bits, uint64_t, kPackSize<Bits>>(gpu, *this, args);
  });
}

}  // namespace tftrt
