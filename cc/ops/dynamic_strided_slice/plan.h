// Turns run-time bounds into a strided copy. On a GPU this runs inside the kernel.
#pragma once

#include "cc/core/divider.h"
#include "cc/ops/common/bounded.h"
#include "cc/ops/dynamic_strided_slice/dynamic_strided_slice.h"

namespace tftrt {

// Int is int64_t, or int32_t for a tensor of fewer than 2^30 elements.
template <class Int>
struct SliceAxisOf {
  Int extent;       // In the output.
  Int length;       // How much of that comes from x. The rest is padding.
  Int start, step;  // In elements of x.
};

template <class Int>
struct SliceRequestOf {
  SliceRequestOf(const DynamicStridedSlice& op, const Args& args)
      : rank(args.in[0].rank()),
        padded(!op.size.empty()),
        begin(args.in[1]),
        end(args.in[2]),
        strides(args.in[3]),
        lengths(args.out[1]) {
    const Extents &x = args.in[0].shape, &y = args.out[0].shape;
    for (int d = 0; d < rank; ++d) dims[d] = {Int(x[d]), Int(y[d]), Int(Volume(x, d + 1)), -1};
    for (size_t i = 0; i < op.axes.size(); ++i) dims[WrapAxis(op.axes[i], rank)].bound = i;
  }

  // Python's slice.indices(), for axis `d`. A zero stride selects nothing.
  TFTRT_HD SliceAxisOf<Int> Resolve(int d, bool write_length) const {
    const auto [n, room, pitch, bound] = dims[d];
    if (bound < 0) return {n, n, 0, pitch};
    // Values further out than this act the same.
    const Int stride = Clamp<int64_t>(strides[bound], -n - 1, n + 1);
    Int first = Clamp<int64_t>(begin[bound], -n - 1, n),
        stop = Clamp<int64_t>(end[bound], -n - 1, n);
    const Int low = stride < 0 ? -1 : 0, high = n + low;
    first = Clamp(first < 0 ? first + n : first, low, high);
    stop = Clamp(stop < 0 ? stop + n : stop, low, high);
    const Int reach = stride < 0 ? first - stop : stop - first;
    const Int pace = stride < 0 ? -stride : stride;
    Int length = reach > 0 && pace > 0 ? reach : 0;
    if (pace > 1) length = DivUp(length, pace);
    if (write_length && !padded) lengths.Set(bound, stride ? length : -1);
    if (padded && length > room) length = room;
    return {padded ? room : length, length, length ? first * pitch : 0,
            length > 1 ? stride * pitch : pitch};
  }

  template <class T>
  static TFTRT_HD T Clamp(T v, T low, T high) {
    return v < low ? low : v > high ? high : v;
  }

  struct Dimension {
    Int extent, room, pitch;
    int bound;  // The position in begin, end and strides, or -1.
  };

  int rank;
  bool padded;
  IndexArray begin, end, strides, lengths;
  Dimension dims[kMaxRank];
};

using SliceAxis = SliceAxisOf<int64_t>;
using SliceRequest = SliceRequestOf<int64_t>;

// The axes of the copy, innermost first, with neighbours merged where they form one run.
struct SlicePlan {
  TFTRT_HD void Build(const SliceAxis* resolved, int count) {
    SliceAxis inner{1, 1, 0, 1};
    rank = 0, start = 0, size = 1;
    for (int d = count - 1; d >= 0; --d) {
      const SliceAxis axis = resolved[d];
      start += axis.start;
      size = WrappingMul(size, axis.extent);
      if (axis.extent == 1 && axis.length == 1) continue;
      if (inner.extent == 1 && inner.length == 1) {
        inner = axis;
      } else if (inner.length == inner.extent && axis.step == inner.step * inner.extent) {
        inner = {axis.extent * inner.extent, axis.length * inner.extent, 0, inner.step};
      } else {
        axes[rank++] = inner;
        inner = axis;
      }
    }
    axes[rank++] = inner;
  }

  int rank;
  int64_t start, size;
  SliceAxis axes[kMaxRank];
};

inline Status CheckLengthsFit(const DynamicStridedSlice& op, const Args& args) {
  if (!op.size.empty()) return Ok();
  for (int64_t axis : op.axes) {
    TFTRT_TRY(
        CheckIndexFits(args.out[1].dtype, args.in[0].shape[WrapAxis(axis, args.in[0].rank())]));
  }
  return Ok();
}

}  // namespace tftrt
