// Helpers for CUDA kernels.
#pragma once

#include <cuda_runtime.h>

#include "cc/core/device.h"

namespace tftrt {

inline constexpr int kBlock = 256;
inline constexpr unsigned kWholeWarp = 0xffffffffu;

inline cudaStream_t StreamOf(const Gpu& gpu) { return static_cast<cudaStream_t>(gpu.stream); }

inline Status Check(cudaError_t error) {
  if (error == cudaSuccess) return Ok();
  const char* remedy = "";
  if (error == cudaErrorInsufficientDriver) {
    remedy = ". Update the NVIDIA driver, or reinstall with an older nvcc on PATH";
  } else if (error == cudaErrorNoKernelImageForDevice) {
    remedy = ". Reinstall with this GPU's architecture in TFTRT_OPS_CUDA_ARCHS";
  }
  return Internal("CUDA ", CUDART_VERSION / 1000, ": ", cudaGetErrorString(error), remedy);
}

struct Grid {
  int64_t blocks;
  dim3 threads = kBlock;
  size_t shared_bytes = 0;
};

// Launches on the op's stream. An empty grid is a success.
template <class... Params, class... Values>
Status Launch(Gpu& gpu, const Grid& grid, void (*kernel)(Params...), const Values&... values) {
  if (grid.blocks <= 0) return Ok();
  if (grid.blocks > INT32_MAX) return Unsupported("the tensor is too large for one CUDA grid");
  kernel<<<static_cast<unsigned>(grid.blocks), grid.threads, grid.shared_bytes, StreamOf(gpu)>>>(
      values...);
  return Check(cudaGetLastError());
}

inline int MultiprocessorCount() {
  int device = 0, count = 1;
  cudaGetDevice(&device);  // A failure here fails the launch that follows, which reports it.
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device);
  return count;
}

// How many blocks of `kernel` the whole GPU runs at once: the grid for a grid-stride loop.
template <class Kernel>
int64_t ResidentBlocks(Kernel kernel, int threads = kBlock) {
  int blocks = 1;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, 0);
  return int64_t{std::max(blocks, 1)} * MultiprocessorCount();
}

template <class Index = int64_t>
__device__ __forceinline__ Index GlobalThread() {
  return static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
}

template <class Body>
__global__ void ForEachKernel(int64_t count, Body body) {
  const int64_t first = int64_t{blockIdx.x} * (4 * kBlock) + threadIdx.x;
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    if (first + k * kBlock < count) body(first + k * kBlock);
  }
}

template <class Body>
Status ForEach(Gpu& gpu, int64_t count, const Body& body, int64_t /*cost*/ = 1) {
  return Launch(gpu, {DivUp(count, 4 * kBlock)}, ForEachKernel<Body>, count, body);
}

// N elements that move as one load or store.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T items[N];

  __device__ __forceinline__ T& operator[](int i) { return items[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return items[i]; }
};

template <class T>
inline constexpr int kPackSize = 16 / sizeof(T);

template <int N, class T>
__device__ __forceinline__ Pack<T, N> LoadPack(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <class T, int N>
__device__ __forceinline__ void StorePack(T* to, const Pack<T, N>& pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

// Loads data that is read once, marking it as the first to leave the cache.
template <int N, class T>
__device__ __forceinline__ Pack<T, N> StreamPack(const T* from) {
  constexpr size_t kBytes = sizeof(T) * N;
  using Word = std::conditional_t<
      kBytes >= 16, uint4,
      std::conditional_t<kBytes == 8, uint2, std::conditional_t<kBytes == 4, uint32_t, uint16_t>>>;
  constexpr int kWords = kBytes / sizeof(Word);
  Pack<Word, kWords> words;
#pragma unroll
  for (int i = 0; i < kWords; ++i) words[i] = __ldcs(reinterpret_cast<const Word*>(from) + i);
  return BitCast<Pack<T, N>>(words);
}

TFTRT_HD bool Aligned(const void* pointer, size_t bytes = 16) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

template <int N, class In, class Out, class Function>
__global__ void TransformKernel(const In* in, Out* out, int64_t count, Function function) {
  const int64_t first = GlobalThread() * N;
  if (first + N <= count) {
    const Pack<In, N> source = LoadPack<N>(in + first);
    Pack<Out, N> result;
#pragma unroll
    for (int i = 0; i < N; ++i) result[i] = function(source[i]);
    StorePack(out + first, result);
  } else {
    for (int64_t i = first; i < count; ++i) out[i] = function(in[i]);
  }
}

// out[i] = function(in[i]), with 16-byte accesses where the pointers allow.
template <class In, class Out, class Function>
Status Transform(Gpu& gpu, const In* in, Out* out, int64_t count, const Function& function) {
  if (!Aligned(in) || !Aligned(out)) {
    return ForEach(gpu, count, TransformOne<In, Out, Function>{in, out, function});
  }
  constexpr int kN = std::min(kPackSize<In>, kPackSize<Out>);
  return Launch(gpu, {DivUp(count, kN * kBlock)}, TransformKernel<kN, In, Out, Function>, in, out,
                count, function);
}

}  // namespace tftrt
