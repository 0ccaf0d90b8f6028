// A block makes a square of the output, and each of its four warps a quarter of that.
#include <mma.h>

#include "cc/core/cuda.cuh"
#include "cc/ops/dense/dense.h"

namespace tftrt {
namespace {

constexpr int kSide = 64, kQuarter = kSide / 2, kThreads = 128;

// The padding spreads a column over the banks.
template <class T, int kRows, int kColumns>
struct alignas(32) Tile {
  static constexpr int kPitch = kColumns + kPackSize<T>;

  // Zeros stand for what lies outside the matrix.
  template <int N>
  __device__ void Load(const T* corner, int64_t pitch, int64_t rows, int64_t columns) {
#pragma unroll 8
    for (int step = 0; step < kRows * kColumns / (N * kThreads); ++step) {
      const int i = (step * kThreads + threadIdx.x) * N, r = i / kColumns, c = i % kColumns;
      StorePack(&at[r][c],
                r < rows && c < columns ? LoadPack<N>(corner + r * pitch + c) : Pack<T, N>{});
    }
  }

  T at[kRows][kPitch];
};

template <class T>
struct Factors {
  static constexpr int kDepth = 256 / sizeof(T);

  Tile<T, kSide, kDepth> x;
  Tile<T, kDepth, kSide> kernel;
};

using Sums = Tile<float, kSide, kSide>;

__device__ int QuarterRow() { return threadIdx.x / 64 * kQuarter; }
__device__ int QuarterColumn() { return threadIdx.x / 32 % 2 * kQuarter; }

// Each thread sums one column.
template <class T>
struct Quarter {
  __device__ void Add(const Factors<T>& factors, int depth) {
    for (int k = 0; k < depth; ++k) {
      const float weight = factors.kernel.at[k][QuarterColumn() + threadIdx.x % 32];
#pragma unroll
      for (int r = 0; r < kQuarter; ++r) sums[r] += factors.x.at[QuarterRow() + r][k] * weight;
    }
  }

  __device__ void Store(Sums& to) const {
#pragma unroll
    for (int r = 0; r < kQuarter; ++r) {
      to.at[QuarterRow() + r][QuarterColumn() + threadIdx.x % 32] = sums[r];
    }
  }

  float sums[kQuarter] = {};
};

#if __CUDA_ARCH__ >= 700
namespace wmma = nvcuda::wmma;

template <>
struct Quarter<Half> {
  static constexpr int kPiece = 16;  // The side of a tensor core's matrices.

  __device__ Quarter() {
    for (auto& piece : sums) wmma::fill_fragment(piece, 0);
  }

  __device__ void Add(const Factors<Half>& factors, int depth) {
    auto load = [](auto& piece, const auto& tile, int r, int c) {
      wmma::load_matrix_sync(piece, reinterpret_cast<const __half*>(&tile.at[r][c]), tile.kPitch);
    };
    for (int k = 0; k < depth; k += kPiece) {
      wmma::fragment<wmma::matrix_a, kPiece, kPiece, kPiece, __half, wmma::row_major> left[2];
      wmma::fragment<wmma::matrix_b, kPiece, kPiece, kPiece, __half, wmma::row_major> right[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        load(left[i], factors.x, QuarterRow() + i * kPiece, k);
        load(right[i], factors.kernel, k, QuarterColumn() + i * kPiece);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) wmma::mma_sync(sums[i], left[i / 2], right[i % 2], sums[i]);
    }
  }

  __device__ void Store(Sums& to) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float* corner = &to.at[QuarterRow() + i / 2 * kPiece][QuarterColumn() + i % 2 * kPiece];
      wmma::store_matrix_sync(corner, sums[i], Sums::kPitch, wmma::mem_row_major);
    }
  }

  wmma::fragment<wmma::accumulator, kPiece, kPiece, kPiece, float> sums[4];
};
#endif

template <class T, int N>
__global__ __launch_bounds__(kThreads, 4) void Multiply(DenseLayer<T> layer, uint32_t across) {
  constexpr int kDepth = Factors<T>::kDepth;
  __shared__ union {
    Factors<T> factors;
    Sums sums;
  } shared;
  const int64_t row = int64_t{blockIdx.x / across} * kSide, rows = layer.rows - row;
  const int64_t column = int64_t{blockIdx.x % across} * kSide, columns = layer.width - column;
  Quarter<T> quarter;
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    const auto [x, kernel, depth] = layer.parts[part];
    for (int64_t k = 0; k < depth; k += kDepth) {
      const int64_t left = depth - k;
      shared.factors.x.template Load<N>(x + row * depth + k, depth, rows, left);
      shared.factors.kernel.template Load<N>(kernel + k * layer.width + column, layer.width, left,
                                             columns);
      __syncthreads();
      quarter.Add(shared.factors, left < kDepth ? left : kDepth);
      __syncthreads();
    }
  }
  quarter.Store(shared.sums);
  __syncthreads();
  for (int i = threadIdx.x * N; i < kSide * kSide; i += kThreads * N) {
    const int r = i / kSide, c = i % kSide;
    if (r >= rows || c >= columns) continue;
    const Pack<float, N> sums = LoadPack<N>(&shared.sums.at[r][c]);
    Pack<T, N> results;
#pragma unroll
    for (int j = 0; j < N; ++j) results[j] = layer.Finish(sums[j], column + c + j);
    StorePack(layer.y + (row + r) * layer.width + column + c, results);
  }
}

}  // namespace

Status Dense::Run(Gpu& gpu, const Args& args) const {
  if (args.out[0].size() == 0) return Ok();
  return Dispatch(Types{}, args.in[0].dtype, [&](auto tag) {
    using T = decltype(tag);
    const DenseLayer<T> layer(*this, args);
    bool packed = layer.width % kPackSize<T> == 0 && Aligned(layer.y);
    for (const auto& [x, kernel, depth] : layer.parts) {
      packed &= depth % kPackSize<T> == 0 && Aligned(x) && Aligned(kernel);
    }
    const int64_t across = DivUp(layer.width, kSide);
    return Launch(gpu, {DivUp(layer.rows, kSide) * across, kThreads},
                  packed ? Multiply<T, kPackSize<T>> : Multiply<T, 1>, layer, uint32_t(across));
  });
}

}  // namespace tftrt
