// The windows and reducers that pool2d's kernels and its gradient share.
#pragma once

#include "cc/core/divider.h"
#include "cc/ops/pool2d/pool2d.h"

namespace tftrt {

// One spatial axis. Offset is uint32_t or uint64_t.
template <class Offset>
struct PoolAxis {
  using Signed = std::make_signed_t<Offset>;

  struct Window {
    Signed begin, end;
    Signed divisor;  // This axis's factor in an average's divisor.
  };

  PoolAxis(const Pool2D& op, int i, int64_t in_size, int64_t out_size)
      : in(in_size),
        out(out_size),
        size(in_size),
        adaptive(op.adaptive && !op.global_pooling),
        exclusive(op.exclusive) {
    if (op.adaptive || op.global_pooling) {
      if (adaptive && in_size % out_size == 0) adaptive = false, size = stride = in_size / out_size;
      return;
    }
    size = op.Window(i), stride = op.Stride(i), before = op.Pad(i, 0), after = op.Pad(i, 1);
    if (op.padding_algorithm == Pool2D::Padding::kSame) {
      const int64_t total = std::max<int64_t>((out_size - 1) * stride + size - in_size, 0);
      before = total / 2, after = total - before;
    }
  }

  TFTRT_HD Window operator[](Offset o) const {
    if (adaptive) {
      const Signed begin = out.Quotient(o * in), end = out.Quotient((o + 1) * in + out.divisor - 1);
      return {begin, end, end - begin};
    }
    const Signed start = Signed(o) * stride - before;
    const Signed stop = start + size < in + after ? start + size : in + after;
    const Signed begin = start > 0 ? start : 0, end = stop < in ? stop : in;
    return {begin, end, exclusive ? end - begin : stop - start};
  }

  // The outputs whose windows hold input `i`, as [begin, end).
  TFTRT_HD Window Covering(Signed i) const {
    const Signed count = out.divisor;
    if (adaptive) return {i * count / in, DivUp((i + 1) * count, in), 0};
    const Signed reach = i + before - size + 1, end = (i + before) / stride + 1;
    return {reach > 0 ? DivUp(reach, stride) : 0, end < count ? end : count, 0};
  }

  // The most inputs that a window holds.
  int64_t Span() const { return std::min<int64_t>(in, adaptive ? in / out.divisor + 2 : size); }

  Signed in;
  Divider<Offset> out;
  Signed size, stride = 1, before = 0, after = 0;
  bool adaptive, exclusive;
};

// [images, height, width, channels]. NCHW is the case of N*C images with one channel.
template <class Offset>
struct PoolGeometry {
  PoolGeometry(const Pool2D& op, const Extents& x, const Extents& y)
      : images(Volume(x, 0, op.Axis(0))),
        channels(Volume(x, op.Axis(1) + 1)),
        rows(op, 0, x[op.Axis(0)], y[op.Axis(0)]),
        columns(op, 1, x[op.Axis(1)], y[op.Axis(1)]) {}

  Offset images, channels;
  PoolAxis<Offset> rows, columns;
};

template <class T>
struct MaxPooling {
  using Acc = Wide<T>;
  static TFTRT_HD Acc Start() { return -static_cast<Acc>(__builtin_huge_valf()); }
  static TFTRT_HD Acc Combine(Acc a, Acc b) { return MaxOrNan(a, b); }
  static TFTRT_HD T Finish(Acc a, Acc) { return T(a); }
};

template <class T>
struct AvgPooling {
  using Acc = Wide<T>;
  static TFTRT_HD Acc Start() { return 0; }
  static TFTRT_HD Acc Combine(Acc a, Acc b) { return a + b; }
  static TFTRT_HD T Finish(Acc a, Acc divisor) { return T(a / divisor); }
};

// Calls `body(T{}, Pooling{})`.
template <class Body>
Status DispatchPooling(const Pool2D& op, DType type, Body&& body) {
  return Dispatch(FloatTypes{}, type, [&](auto tag) {
    using T = decltype(tag);
    return op.pooling_type == Pool2D::Type::kMax ? body(tag, MaxPooling<T>{})
                                                 : body(tag, AvgPooling<T>{});
  });
}

}  // namespace tftrt
