// Ordered stream compaction in two launches, with no spinning and no memory to clear.
//
// The first pass turns the input into a bit for each element and counts the bits of each chunk.
// In the second, a block sums the counts before its chunk and emits its marked positions in
// order. So the input is read once, and every store is coalesced.
//
// A Marker has:    static constexpr int kWidth;  (a power of two, up to 32)
//                  uint32_t operator()(int64_t first);  bits for [first, first + kWidth)
// An Emitter has:  void operator()(int64_t rank, int64_t position);
//                  void Word(int64_t word, uint32_t bits, int64_t rank);  each 32 elements
//                  void Finish(int64_t total, int64_t thread, int64_t threads);
#pragma once

#include <cub/block/block_scan.cuh>

#include "cc/core/cuda.cuh"

namespace tftrt {

struct Marks {
  static constexpr int kTile = 32 * kBlock;
  static constexpr int kMaxChunks = 1024;
  static constexpr int kTilesForOneBlock = 2;

  Marks(Arena& arena, int64_t size)
      : tiles(DivUp(size, kTile)),
        chunk_tiles(tiles <= kTilesForOneBlock ? kTilesForOneBlock : DivUp(tiles, kMaxChunks)),
        chunks(DivUp(tiles, chunk_tiles)),
        words(arena.Take<uint32_t>(tiles * kBlock)),
        counts(arena.Take<uint32_t>(kMaxChunks)) {}

  __device__ int64_t first_tile() const { return blockIdx.x * chunk_tiles; }
  __device__ int64_t end_tile() const { return min(tiles, first_tile() + chunk_tiles); }

  int64_t tiles, chunk_tiles;
  int chunks;
  uint32_t *words, *counts;
};

// Every thread gets the sum.
__device__ __forceinline__ int64_t BlockSum(int64_t value) {
  __shared__ int64_t partial[kBlock / 32];
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(kWholeWarp, value, lanes);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  int64_t sum = 0;
  for (int64_t part : partial) sum += part;
  __syncthreads();
  return sum;
}

template <class Marker>
__device__ __forceinline__ int64_t MarkChunk(const Marks& marks, const Marker& marker) {
  constexpr int kWidth = Marker::kWidth, kLanesPerWord = 32 / kWidth;
  uint32_t count = 0;
  for (int64_t tile = marks.first_tile(); tile < marks.end_tile(); ++tile) {
    const int64_t first = tile * Marks::kTile + threadIdx.x * kWidth;
    uint32_t bits[kLanesPerWord];
#pragma unroll
    for (int k = 0; k < kLanesPerWord; ++k) bits[k] = marker(first + k * kBlock * kWidth);
#pragma unroll
    for (int k = 0; k < kLanesPerWord; ++k) {
      count += __popc(bits[k]);
      uint32_t word = bits[k] << (threadIdx.x % kLanesPerWord * kWidth);
#pragma unroll
      for (int lanes = 1; lanes < kLanesPerWord; lanes *= 2) {
        word |= __shfl_xor_sync(kWholeWarp, word, lanes);
      }
      if (threadIdx.x % kLanesPerWord == 0) marks.words[(first + k * kBlock * kWidth) / 32] = word;
    }
  }
  return BlockSum(count);
}

template <class Emitter>
__device__ __forceinline__ void EmitChunk(const Marks& marks, const Emitter& emit, int64_t rank) {
  using Scan = cub::BlockScan<uint32_t, kBlock, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage scan;
  __shared__ uint16_t found[Marks::kTile];
  for (int64_t tile = marks.first_tile(); tile < marks.end_tile(); ++tile) {
    const int64_t word = tile * kBlock + threadIdx.x;
    uint32_t bits = marks.words[word], slot, count;
    Scan(scan).ExclusiveSum(__popc(bits), slot, count);
    emit.Word(word, bits, rank + slot);
    for (; bits; bits &= bits - 1) found[slot++] = threadIdx.x * 32 + __ffs(bits) - 1;
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < count; i += kBlock) {
      emit(rank + i, tile * Marks::kTile + found[i]);
    }
    rank += count;
    __syncthreads();
  }
}

template <class Marker>
__global__ __launch_bounds__(kBlock) void MarkKernel(Marks marks, Marker marker) {
  const int64_t count = MarkChunk(marks, marker);
  if (threadIdx.x == 0) marks.counts[blockIdx.x] = count;
}

template <class Emitter>
__global__ __launch_bounds__(kBlock) void EmitKernel(Marks marks, Emitter emit) {
  int64_t before = 0, total = 0;
  for (int chunk = threadIdx.x; chunk < marks.chunks; chunk += kBlock) {
    const uint32_t count = marks.counts[chunk];
    total += count;
    if (chunk < blockIdx.x) before += count;
  }
  EmitChunk(marks, emit, BlockSum(before));
  emit.Finish(BlockSum(total), GlobalThread(), int64_t{gridDim.x} * kBlock);
}

template <class Marker, class Emitter>
__global__ __launch_bounds__(kBlock) void CompactInOneBlock(Marks marks, Marker marker,
                                                            Emitter emit) {
  const int64_t total = MarkChunk(marks, marker);
  EmitChunk(marks, emit, 0);
  emit.Finish(total, threadIdx.x, kBlock);
}

// `padding` is the most elements that Finish may write.
template <class Marker, class Emitter>
Status Compact(Gpu& gpu, const Marks& marks, const Marker& marker, const Emitter& emit,
               int64_t padding) {
  const int64_t blocks = std::max<int64_t>(
      marks.chunks, std::min<int64_t>(DivUp(padding, Marks::kTile), Marks::kMaxChunks));
  if (blocks <= 1) return Launch(gpu, {1}, CompactInOneBlock<Marker, Emitter>, marks, marker, emit);
  TFTRT_TRY(Launch(gpu, {marks.chunks}, MarkKernel<Marker>, marks, marker));
  return Launch(gpu, {blocks}, EmitKernel<Emitter>, marks, emit);
}

// Marks the elements that pass `test`, reading 16 bytes at a time where it can.
template <class T, class Test>
struct MarkWhere {
  static constexpr int kWidth = kPackSize<T>;

  const T* data;
  int64_t size;
  Test test;

  __device__ __forceinline__ uint32_t operator()(int64_t first) const {
    uint32_t bits = 0;
    if (first + kWidth <= size && Aligned(data)) {
      const auto pack = LoadPack<kWidth>(data + first);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) bits |= uint32_t{test(pack[i])} << i;
    } else {
      for (int i = 0; i < kWidth && first + i < size; ++i) {
        bits |= uint32_t{test(data[first + i])} << i;
      }
    }
    return bits;
  }
};

}  // namespace tftrt
