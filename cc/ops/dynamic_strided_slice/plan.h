// Turns run-time bounds into a strided copy. On a GPU this runs inside the kernel.
#pragma once

#include "cc/core/divider.h"
#include "cc/ops/common/bounded.h"
#include "cc/ops/dynamic_strided_slice/dynamic_strided_slice.h"

namespace tftrt {

struct SliceAxis {
  int64_t extent;       // In the output.
  int64_t length;       // How much of that comes from x. The rest is padding.
  int64_t start, step;  // In elements of x.
};

struct SliceRequest {
  SliceRequest(const DynamicStridedSlice& op, const Args& args)
      : rank(args.in[0].rank()),
        padded(!op.size.empty()),
        begin(args.in[1]),
        end(args.in[2]),
        strides(args.in[3]),
        lengths(args.out[1]) {
    for (int d = 0; d < rank; ++d) {
      dims[d] = {args.in[0].shape[d], args.out[0].shape[d], Volume(args.in[0].shape, d + 1), -1};
    }
    for (size_t i = 0; i < op.axes.size(); ++i) dims[WrapAxis(op.axes[i], rank)].bound = i;
  }

  // Python's slice.indices(), for axis `d`. A zero stride selects nothing.
  TFTRT_HD SliceAxis Resolve(int d, bool write_length) const {
    const auto [n, room, pitch, bound] = dims[d];
    if (bound < 0) return {n, n, 0, pitch};
    const int64_t stride = Clamp(strides[bound], -n - 1, n + 1);
    const int64_t low = stride < 0 ? -1 : 0, high = n + low;
    int64_t first = begin[bound], stop = end[bound];
    first = Clamp(first < 0 ? first + n : first, low, high);
    stop = Clamp(stop < 0 ? stop + n : stop, low, high);
    const int64_t reach = stride < 0 ? first - stop : stop - first;
    const int64_t pace = stride < 0 ? -stride : stride;
    int64_t length = reach > 0 && pace > 0 ? reach : 0;
    if (pace > 1) length = DivUp(length, pace);
    if (write_length && !padded) lengths.Set(bound, stride ? length : -1);
    if (padded && length > room) length = room;
    return {padded ? room : length, length, length ? first * pitch : 0,
            length > 1 ? stride * pitch : pitch};
  }

  static TFTRT_HD int64_t Clamp(int64_t v, int64_t low, int64_t high) {
    return v < low ? low : v > high ? high : v;
  }

  struct Dimension {
    int64_t extent, room, pitch;
    int bound;  // The position in begin, end and strides, or -1.
  };

  int rank;
  bool padded;
  IndexArray begin, end, strides, lengths;
  Dimension dims[kMaxRank];
};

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
