#include "cc/core/divider.h"
#include "cc/ops/common/compact.cuh"
#include "cc/ops/nonzero/nonzero.h"

namespace tftrt {
namespace {

template <class Offset, class Index>
struct EmitCoordinates {
  Index* indices;
  IndexArray count;
  int64_t rows, padded_rows;
  Index fill;
  int rank;
  Divider<Offset> extents[kMaxRank];

  __device__ __forceinline__ void operator()(int64_t row, int64_t position) const {
    if (row >= rows) return;
    Offset rest = position;
    if (rank == 2 && Aligned(indices)) {
      const Index column = Peel(rest, extents[1]);
      StorePack(indices + 2 * row, Pack<Index, 2>{{static_cast<Index>(rest), column}});
      return;
    }
    Index* to = indices + row * rank;
#pragma unroll
    for (int d = kMaxRank - 1; d > 0; --d) {
      if (d < rank) to[d] = Peel(rest, extents[d]);
    }
    if (rank > 0) to[0] = rest;
  }

  __device__ void Word(int64_t, uint32_t, int64_t) const {}

  __device__ void Finish(int64_t total, int64_t thread, int64_t threads) const {
    if (thread == 0) count.Set(0, total);
    for (int64_t i = total * rank + thread; i < padded_rows * rank; i += threads) indices[i] = fill;
  }
};

template <class Offset, class Index>
Status Find(Gpu& gpu, const Nonzero& op, const Args& args) {
  const Tensor &x = args.in[0], &indices = args.out[0];
  EmitCoordinates<Offset, Index> emit{indices.as<Index>(),       IndexArray(args.out[1]),
                                      indices.shape[0],          std::max<int64_t>(op.size, 0),
                                      op.fill_value.As<Index>(), x.rank()};
  for (int d = 0; d < x.rank(); ++d) emit.extents[d] = Divider<Offset>(x.size() ? x.shape[d] : 1);
  const Marks marks(gpu.workspace, x.size());
  return DispatchWidth(x.dtype, [&](auto bits) {
    using Bits = decltype(bits);
    const MarkWhere<Bits, IsNonzero<Bits>> marker{x.as<const Bits>(), x.size(),
                                                  IsNonzero<Bits>(x.dtype)};
    return Compact(gpu, marks, marker, emit, emit.padded_rows * x.rank());
  });
}

}  // namespace

void Nonzero::Workspace(Arena& arena, const Args& args) const { Marks(arena, args.in[0].size()); }

Status Nonzero::Run(Gpu& gpu, const Args& args) const {
  TFTRT_TRY(CheckCoordinatesFit(args));
  return Dispatch(IndexTypes{}, args.out[0].dtype, [&](auto index) {
    using Index = decltype(index);
    return args.in[0].size() <= kMax32BitSize ? Find<uint32_t, Index>(gpu, *this, args)
                                              : Find<uint64_t, Index>(gpu, *this, args);
  });
}

}  // namespace tftrt
