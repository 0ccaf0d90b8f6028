#include "cc/core/cuda.cuh"
#include "cc/ops/pool2d/windows.h"

namespace tftrt {
namespace {

using Geometry32 = PoolGeometry<uint32_t>;

template <class Pooling, int N>
struct Accumulator {
  using Acc = typename Pooling::Acc;
  Pack<Acc, N> values;

  __device__ __forceinline__ Accumulator() {
#pragma unroll
    for (int k = 0; k < N; ++k) values[k] = Pooling::Start();
  }

  template <class T>
  __device__ __forceinline__ void Add(const Pack<T, N>& pack) {
#pragma unroll
    for (int k = 0; k < N; ++k) values[k] = Pooling::Combine(values[k], pack[k]);
  }

  // Adds `count` packs that lie `pitch` elements apart, with several loads in flight.
  template <int kInFlight = 4, class T, class Count, class Offset>
  __device__ __forceinline__ void AddRun(const T* from, Count count, Offset pitch) {
    for (; count > 0; count -= kInFlight, from += kInFlight * pitch) {
      Pack<T, N> packs[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (i < count) packs[i] = LoadPack<N>(from + i * pitch);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (i < count) Add(packs[i]);
      }
    }
  }
};

// One channel. A block takes some output rows. It reduces down their windows straight from
// global memory, in whole packs, and then across from shared memory.
template <class Pooling, class T, int N>
__global__ __launch_bounds__(kBlock) void SeparableKernel(Geometry32 g, const T* __restrict__ x,
                                                          T* __restrict__ y, uint32_t block_rows,
                                                          Divider<uint32_t> row_packs) {
  using Acc = typename Pooling::Acc;
  extern __shared__ uint4 shared[];
  Acc* lines = reinterpret_cast<Acc*>(shared);
  const uint32_t width = g.columns.in, first_row = blockIdx.x * block_rows;
  Acc* divisors = lines + block_rows * width;
  const uint32_t rows = min(block_rows, g.images * g.rows.out.divisor - first_row);

  for (uint32_t item = threadIdx.x; item < rows * row_packs.divisor; item += kBlock) {
    uint32_t image = item;
    const uint32_t column = Peel(image, row_packs) * N;
    image += first_row;
    const auto down = g.rows[Peel(image, g.rows.out)];
    Accumulator<Pooling, N> acc;
    acc.AddRun(x + ((image * g.rows.in + down.begin) * width + column), down.end - down.begin,
               width);
    StorePack(lines + item * N, acc.values);
    if (column == 0) divisors[row_packs.Quotient(item)] = down.divisor;
  }
  __syncthreads();

  // A thread keeps to one output column, so it works out one window.
  const uint32_t columns = g.columns.out.divisor, teams = max(g.columns.out.Quotient(kBlock), 1u);
  uint32_t team = threadIdx.x, column = Peel(team, g.columns.out);
  for (; column < columns && team < teams; column += kBlock) {
    const auto across = g.columns[column];
    for (uint32_t row = team; row < rows; row += teams) {
      Accumulator<Pooling, 1> acc;
      acc.AddRun(lines + (row * width + across.begin), across.end - across.begin, 1);
      y[(first_row + row) * columns + column] =
          Pooling::Finish(acc.values[0], divisors[row] * Acc(across.divisor));
    }
  }
}

// One channel and one window over all of it. Each row of the block reduces one image.
template <class Pooling, class T, int N>
__global__ void WholeImageKernel(Geometry32 g, const T* __restrict__ x, T* __restrict__ y) {
  using Acc = typename Pooling::Acc;
  __shared__ Acc partial[32];
  const uint32_t image = blockIdx.x * blockDim.y + threadIdx.y, lanes = blockDim.x;
  const uint32_t area = g.rows.in * g.columns.in;
  Accumulator<Pooling, N> acc;
  if (image < g.images) {
    const int packs = DivUp(area / N - min(area / N, threadIdx.x), lanes);
    acc.AddRun(x + (image * area + threadIdx.x * N), packs, lanes * N);
  }
  Acc value = acc.values[0];
#pragma unroll
  for (int k = 1; k < N; ++k) value = Pooling::Combine(value, acc.values[k]);
  for (int step = min(lanes, 32u) / 2; step > 0; step /= 2) {
    value = Pooling::Combine(value, __shfl_xor_sync(kWholeWarp, value, step));
  }
  if (lanes > 32) {
    Acc* mine = partial + threadIdx.y * (lanes / 32);
    if (threadIdx.x % 32 == 0) mine[threadIdx.x / 32] = value;
    __syncthreads();
    for (int warp = 1; threadIdx.x == 0 && warp < lanes / 32; ++warp) {
      value = Pooling::Combine(value, mine[warp]);
    }
  }
  if (threadIdx.x == 0 && image < g.images) {
    y[image] = Pooling::Finish(value, Acc(g.rows[0].divisor) * Acc(g.columns[0].divisor));
  }
}

constexpr int kPixelsInFlight = 8;

// Many channels and one window over all pixels. A column of the block takes N channels of one
// image, and its rows share out the pixels. Then each thread finishes a single channel.
template <class Pooling, class T, int N>
__global__ __launch_bounds__(1024) void WholePixelsKernel(const T* __restrict__ x,
                                                          T* __restrict__ y, uint32_t items,
                                                          Divider<uint32_t> pixel_packs, int area,
                                                          typename Pooling::Acc divisor) {
  using Acc = typename Pooling::Acc;
  extern __shared__ uint4 shared[];
  Acc* partial = reinterpret_cast<Acc*>(shared);
  const uint32_t thread = threadIdx.y * blockDim.x + threadIdx.x, width = blockDim.x * N;
  const uint32_t channels = pixel_packs.divisor * N;

  Accumulator<Pooling, N> acc;
  if (uint32_t image = GlobalThread<uint32_t>(); image < items && threadIdx.y < area) {
    const uint32_t channel = Peel(image, pixel_packs) * N;
    const int count = ((area - 1 - threadIdx.y) >> (__ffs(blockDim.y) - 1)) + 1;
    acc.template AddRun<kPixelsInFlight>(x + ((image * area + threadIdx.y) * channels + channel),
                                         count, size_t{blockDim.y} * channels);
  }
  StorePack(partial + thread * N, acc.values);
  __syncthreads();

  const uint32_t first = blockIdx.x * width, end = min(width, items * N - first);
  for (uint32_t c = thread; c < end; c += blockDim.x * blockDim.y) {
    Accumulator<Pooling, 1> total;
    total.template AddRun<kPixelsInFlight>(partial + c, int(blockDim.y), width);
    y[first + c] = Pooling::Finish(total.values[0], divisor);
  }
}

// Any geometry. A thread takes N channels of one output pixel. Where there are few pixels, the
// rows of the block share out the rows of each window.
template <class Pooling, class T, int N, class Offset>
__global__ __launch_bounds__(kBlock) void PixelKernel(PoolGeometry<Offset> g,
                                                      const T* __restrict__ x, T* __restrict__ y,
                                                      Offset items, Divider<Offset> pixel_packs) {
  using Acc = typename Pooling::Acc;
  extern __shared__ uint4 shared[];
  const Offset item = GlobalThread<Offset>();
  Offset image = item;
  const Offset channel = Peel(image, pixel_packs) * N;
  const auto across = g.columns[Peel(image, g.columns.out)];
  const auto down = g.rows[Peel(image, g.rows.out)];

  Accumulator<Pooling, N> acc;
  for (Offset h = down.begin + threadIdx.y; item < items && h < down.end; h += blockDim.y) {
    const Offset pixel = (image * g.rows.in + h) * g.columns.in + across.begin;
    acc.AddRun(x + (pixel * g.channels + channel), across.end - across.begin, g.channels);
  }
  if (blockDim.y > 1) {
    auto* partial = reinterpret_cast<Pack<Acc, N>*>(shared) + threadIdx.x;
    partial[threadIdx.y * blockDim.x] = acc.values;
    __syncthreads();
    if (threadIdx.y > 0) return;
    for (int part = 1; part < blockDim.y; ++part) acc.Add(partial[part * blockDim.x]);
  }
  if (item >= items) return;
  Pack<T, N> result;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    result[k] = Pooling::Finish(acc.values[k], Acc(down.divisor) * Acc(across.divisor));
  }
  StorePack(y + item * N, result);
}

template <class Pooling, class T>
struct Launcher {
  using Acc = typename Pooling::Acc;
  static constexpr int kN = kPackSize<T>;
  static constexpr int64_t kLineBytes = 16 << 10, kMaxLineBytes = 48 << 10;

  Gpu& gpu;
  const T* x;
  T* y;
  int64_t threads_to_fill = int64_t{MultiprocessorCount()} * 2048;

  template <int N>
  Status Separable(const Geometry32& g) const {
    const int64_t rows = g.images * g.rows.out.divisor, packs = g.columns.in / N;
    const int64_t line_bytes = (g.columns.in + 1) * sizeof(Acc);  // With its divisor.
    const int64_t per_thread = std::clamp<int64_t>(rows * packs / (4 * threads_to_fill), 1, 16);
    const int64_t block_rows =
        std::max<int64_t>(1, std::min(per_thread * kBlock / packs, kLineBytes / line_bytes));
    return Launch(gpu, {DivUp(rows, block_rows), kBlock, size_t(block_rows * line_bytes)},
                  SeparableKernel<Pooling, T, N>, g, x, y, uint32_t(block_rows),
                  Divider<uint32_t>(packs));
  }

  template <int N>
  Status WholeImage(const Geometry32& g) const {
    const int64_t packs = g.rows.in * g.columns.in / N;
    unsigned lanes = 4;
    while (lanes * 8 < packs &&
           (lanes < 32 || (lanes < 1024 && lanes * g.images < threads_to_fill))) {
      lanes *= 2;
    }
    const unsigned images = std::max(1u, kBlock / lanes);
    return Launch(gpu, {DivUp(g.images, images), dim3(lanes, images)},
                  WholeImageKernel<Pooling, T, N>, g, x, y);
  }

  template <int N>
  Status WholePixels(const Geometry32& g) const {
    const int64_t items = g.images * (g.channels / N), area = g.rows.in * g.columns.in;
    unsigned parts = 1;
    while (parts * kPixelsInFlight < area && parts < 256 && 2 * items * parts < threads_to_fill) {
      parts *= 2;
    }
    const dim3 block(std::max(4u, kBlock / parts), parts);
    return Launch(gpu, {DivUp(items, block.x), block, block.x * parts * N * sizeof(Acc)},
                  WholePixelsKernel<Pooling, T, N>, x, y, uint32_t(items),
                  Divider<uint32_t>(g.channels / N), int(area),
                  Acc(g.rows[0].divisor) * Acc(g.columns[0].divisor));
  }

  template <int N, class Offset>
  Status Pixels(const PoolGeometry<Offset>& g) const {
    const int64_t items = g.images * g.rows.out.divisor * g.columns.out.divisor * (g.channels / N);
    unsigned parts = 1;
    while (g.rows.Span() > std::max(3u, parts) && parts < 64 &&
           2 * items * parts < threads_to_fill) {
      parts *= 2;
    }
    const dim3 block(kBlock / parts, parts);
    return Launch(gpu, {DivUp(items, block.x), block, parts > 1 ? kBlock * N * sizeof(Acc) : 0},
                  PixelKernel<Pooling, T, N, Offset>, g, x, y, Offset(items),
                  Divider<Offset>(g.channels / N));
  }

  Status Choose(const Geometry32& g) const {
    auto spans = [](const auto& axis) { return axis.out.divisor == 1 && axis[0].end == axis.in; };
    const bool whole = spans(g.rows) && spans(g.columns);
    if (g.channels > 1) {
      const bool packed = g.channels % kN == 0 && Aligned(x);
      if (whole) return packed ? WholePixels<kN>(g) : WholePixels<1>(g);
      return packed && Aligned(y) ? Pixels<kN>(g) : Pixels<1>(g);
    }
    if (whole) {
      return g.rows.in * g.columns.in % kN == 0 && Aligned(x) ? WholeImage<kN>(g)
                                                              : WholeImage<1>(g);
    }
    if (g.columns.in * sizeof(Acc) >= kMaxLineBytes) return Pixels<1>(g);
    if (g.columns.in % kN == 0 && Aligned(x)) return Separable<kN>(g);
    return g.columns.in % 2 == 0 && Aligned(x) ? Separable<2>(g) : Separable<1>(g);
  }
};

bool Fits32Bits(const PoolAxis<uint64_t>& axis) {
  const int64_t reach = axis.adaptive ? (axis.in + 1) * axis.out.divisor : axis.in + 2 * axis.size;
  return reach <= kMax32BitSize;
}

}  // namespace

Status Pool2D::Run(Gpu& gpu, const Args& args) const {
  const Tensor &x = args.in[0], &y = args.out[0];
  if (y.size() == 0) return Ok();
  const PoolGeometry<uint64_t> wide(*this, x.shape, y.shape);
  const bool narrow = std::max(x.size(), y.size()) <= kMax32BitSize && Fits32Bits(wide.rows) &&
                      Fits32Bits(wide.columns);
  return DispatchPooling(*this, x.dtype, [&](auto tag, auto pooling) {
    using T = decltype(tag);
    const Launcher<decltype(pooling), T> launcher{gpu, x.as<const T>(), y.as<T>()};
    return narrow ? launcher.Choose(Geometry32(*this, x.shape, y.shape))
                  : launcher.template Pixels<1>(wide);
  });
}

}  // namespace tftrt
