// Three launches: the moments of parts of each plane, each plane's line, and the output.
#include "cc/core/cuda.cuh"
#include "cc/ops/image_norm/image_norm.h"

namespace tftrt {
namespace {

constexpr int kWarp = 32, kAtOnce = ImageNormBuffers::kLeastPixels;

// Chan's formula, which never subtracts two large sums.
__device__ __forceinline__ Moments Merged(const Moments& a, const Moments& b) {
  const float count = a.count + b.count, step = b.mean - a.mean;
  const float share = count > 0 ? b.count / count : 0;
  return {count, a.mean + step * share, a.spread + b.spread + step * (step * (a.count * share))};
}

// A block takes `span` pixels of an image. Its threads are `rows` pixels by `lanes` packs.
struct Tiling {
  uint32_t pixels, depth, lanes, rows, tiles, parts, span;
};

template <class T, int N>
__global__ void MeasureParts(const T* x, Tiling t, Moments* parts) {
  __shared__ Moments shared[N][kBlock];
  const uint32_t part = blockIdx.x % t.parts, tile = blockIdx.x / t.parts % t.tiles;
  const uint32_t image = blockIdx.x / t.parts / t.tiles, row = threadIdx.x / t.lanes;
  const uint32_t c = (tile * t.lanes + threadIdx.x % t.lanes) * N;
  const bool works = row < t.rows && c < t.depth;
  const uint32_t end = works ? min(t.pixels, (part + 1) * t.span) : 0;

  float count = 0, mean[N] = {}, spread[N] = {};
  for (uint32_t first = part * t.span + row; first < end; first += kAtOnce * t.rows) {
    Pack<T, N> packs[kAtOnce];
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      const uint32_t pixel = min(first + k * t.rows, end - 1);
      packs[k] = LoadPack<N>(x + (image * t.pixels + pixel) * t.depth + c);
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (first + k * t.rows >= end) break;
      const float share = 1 / ++count;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float value = float(packs[k][i]), step = value - mean[i];
        mean[i] += step * share;
        spread[i] += step * (value - mean[i]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < N; ++i) shared[i][threadIdx.x] = {count, mean[i], spread[i]};

  for (uint32_t left = t.rows; left > 1;) {
    const uint32_t kept = DivUp(left, 2u);
    __syncthreads();
    if (row + kept < left) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        Moments& own = shared[i][threadIdx.x];
        own = Merged(own, shared[i][threadIdx.x + kept * t.lanes]);
      }
    }
    left = kept;
  }
  if (!works || row > 0) return;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    parts[(size_t{image} * t.depth + c + i) * t.parts + part] = shared[i][threadIdx.x];
  }
}

struct Groups {
  int64_t count, members, channels, parts;  // `count` is over all the images.
};

// A warp takes one group of one image.
template <class T>
__global__ void FitLines(const Moments* parts, const T* affine, Groups groups, float epsilon,
                         Line* lines) {
  const int64_t group = GlobalThread() / kWarp, first = group * groups.members;
  if (group >= groups.count) return;
  const int lane = threadIdx.x % kWarp;
  Moments all{};
  for (int64_t i = lane; i < groups.members * groups.parts; i += kWarp) {
    all = Merged(all, parts[first * groups.parts + i]);
  }
  for (int step = kWarp / 2; step > 0; step /= 2) {
    all = Merged(all, {__shfl_down_sync(kWholeWarp, all.count, step),
                       __shfl_down_sync(kWholeWarp, all.mean, step),
                       __shfl_down_sync(kWholeWarp, all.spread, step)});
  }
  const float mean = __shfl_sync(kWholeWarp, all.mean, 0);
  const float deviation = __shfl_sync(kWholeWarp, sqrtf(all.spread / all.count + epsilon), 0);
  for (int64_t plane = first + lane; plane < first + groups.members; plane += kWarp) {
    const int64_t c = plane % groups.channels;
    const float gain = float(affine[c]) / deviation;
    lines[plane] = {gain, float(affine[groups.channels + c]) - mean * gain};
  }
}

// `residual` may be null.
template <class T, int N>
__global__ void WriteOutput(const T* __restrict__ x, const T* __restrict__ residual,
                            const Line* __restrict__ lines, PixelMap map, float slope,
                            uint32_t size, T* __restrict__ y) {
  const uint32_t offset = GlobalThread<uint32_t>() * N;
  if (offset >= size) return;
  const PixelMap::Sources at = map(offset);
  const Pack<Line, N> line = LoadPack<N>(lines + at.plane);
  Pack<T, N> values = LoadPack<N>(x + at.x), added{};
  if (residual) added = LoadPack<N>(residual + at.residual);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float normal = float(values[i]) * line[i].gain + line[i].shift;
    values[i] = T(Leaked(normal + float(added[i]), slope));
  }
  StorePack(y + offset, values);
}

template <class T, int N>
Status Normalize(Gpu& gpu, const ImageNorm& op, const Args& args, const PixelMap& map) {
  const Extents& shape = args.in[0].shape;
  const ImageNormBuffers buffers(gpu.workspace, op, shape);
  Tiling t{static_cast<uint32_t>(buffers.pixels), map.depth()};
  t.lanes = std::min<uint32_t>(t.depth / N, kBlock);
  t.rows = kBlock / t.lanes;
  t.tiles = DivUp(t.depth / N, t.lanes);
  t.parts = std::min<uint32_t>(DivUp(t.pixels, kAtOnce * t.rows), ImageNormBuffers::kMostParts);
  t.span = DivUp(t.pixels, t.parts);
  const T *x = args.in[0].as<T>(), *affine = args.in[1].as<T>();
  const int64_t blocks = buffers.planes / t.depth * t.tiles * t.parts;
  TFTRT_TRY(Launch(gpu, {blocks}, MeasureParts<T, N>, x, t, buffers.parts));

  const int64_t channels = shape[op.ChannelAxis()], size = args.out[0].size();
  const Groups groups{shape[0] * op.groups, channels / op.groups, channels, t.parts};
  TFTRT_TRY(Launch(gpu, {DivUp(groups.count, kBlock / kWarp)}, FitLines<T>, buffers.parts, affine,
                   groups, op.epsilon, buffers.lines));
  const T* residual = op.add ? args.in[2].as<T>() : nullptr;
  return Launch(gpu, {DivUp(size, N * kBlock)}, WriteOutput<T, N>, x, residual, buffers.lines, map,
                op.slope, static_cast<uint32_t>(size), args.out[0].as<T>());
}

}  // namespace

Status ImageNorm::Run(Gpu& gpu, const Args& args) const {
  if (args.out[0].size() == 0) return Ok();
  TFTRT_TRY(PixelMap::Check(args));
  return Dispatch(Types{}, args.in[0].dtype, [&](auto tag) {
    using T = decltype(tag);
    const PixelMap map(*this, args);
    const bool packed = map.depth() % kPackSize<T> == 0 && Aligned(args.in[0].data) &&
                        Aligned(args.in[2].data) && Aligned(args.out[0].data);
    return (packed ? Normalize<T, kPackSize<T>> : Normalize<T, 1>)(gpu, *this, args, map);
  });
}

}  // namespace tftrt
