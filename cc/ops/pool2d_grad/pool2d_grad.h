// The gradient of pool2d. Each input gathers from the windows that hold it, so there are no
// atomics and results repeat. A maximum's gradient goes to its first occurrence.
#pragma once

#include "cc/ops/pool2d/windows.h"

namespace tftrt {

struct Pool2DGrad : Pool2D {
  static constexpr OpId kId{"TftrtPool2DGrad", 1};
  static constexpr Port kInputs[] = {{"x", kT, 4}, {"dy", kT, 4}};
  static constexpr Port kOutputs[] = {{"dx", kT, 4}};
  static constexpr Layout kLayout = Layout::kLinear;
  static constexpr Precision kPrecision = Precision::kExact;

  Status Infer(const Shapes& in, Shapes& out) const {
    TFTRT_TRY(Pool2D::Infer(in, out));
    if (std::equal(in[1].begin(), in[1].end(), out[0].begin(), std::not_fn(Differ))) {
      out = {in[0]};
      return Ok();
    }
    return Invalid("dy must have the shape ", out[0], ", got ", in[1]);
  }

  int64_t WinnerCount(const Args& args) const {
    return pooling_type == Type::kMax ? args.in[1].size() : 0;
  }
  void Workspace(Arena& arena, const Args& args) const { arena.Take<uint64_t>(WinnerCount(args)); }
  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

template <class T>
struct FindWinner {
  PoolGeometry<uint64_t> g;
  const T* x;
  uint64_t* winners;

  TFTRT_HD void operator()(int64_t output) const {
    uint64_t image = output / g.channels;
    const auto across = g.columns[Peel(image, g.columns.out)];
    const auto down = g.rows[Peel(image, g.rows.out)];
    int64_t best = -1;
    Wide<T> most = 0;
    for (int64_t h = down.begin; h < down.end; ++h) {
      for (int64_t w = across.begin; w < across.end; ++w) {
        const int64_t at =
            ((image * g.rows.in + h) * g.columns.in + w) * g.channels + output % g.channels;
        const Wide<T> value = x[at];
        if (best < 0 || (most == most && !(value <= most))) best = at, most = value;
      }
    }
    winners[output] = best;
  }
};

template <class T>
struct GatherGradient {
  PoolGeometry<uint64_t> g;
  const T* dy;
  const uint64_t* winners;  // Null for an average.
  T* dx;

  TFTRT_HD void operator()(int64_t input) const {
    const int64_t pixel = input / g.channels, row = pixel / g.columns.in, image = row / g.rows.in;
    const auto down = g.rows.Covering(row % g.rows.in);
    const auto across = g.columns.Covering(pixel % g.columns.in);
    Wide<T> sum = 0;
    for (int64_t h = down.begin; h < down.end; ++h) {
      for (int64_t w = across.begin; w < across.end; ++w) {
        const int64_t at =
            ((image * g.rows.out.divisor + h) * g.columns.out.divisor + w) * g.channels +
            input % g.channels;
        if (!winners) {
          sum += dy[at] / (Wide<T>(g.rows[h].divisor) * Wide<T>(g.columns[w].divisor));
        } else if (winners[at] == static_cast<uint64_t>(input)) {
          sum += dy[at];
        }
      }
    }
    dx[input] = T(sum);
  }
};

template <class Device>
Status RunPool2DGrad(Device& device, const Pool2DGrad& op, const Args& args, uint64_t* winners) {
  const Tensor &x = args.in[0], &dy = args.in[1];
  if (x.size() == 0) return Ok();
  const PoolGeometry<uint64_t> g(op, x.shape, dy.shape);
  const int64_t count = op.WinnerCount(args), cost = 50 + g.rows.Span() * g.columns.Span();
  return Dispatch(FloatTypes{}, x.dtype, [&](auto tag) {
    using T = decltype(tag);
    TFTRT_TRY(ForEach(device, count, FindWinner<T>{g, x.as<const T>(), winners}, cost));
    const GatherGradient<T> gather{g, dy.as<const T>(), count ? winners : nullptr,
                                   args.out[0].as<T>()};
    return ForEach(device, x.size(), gather, 100);
  });
}

}  // namespace tftrt
