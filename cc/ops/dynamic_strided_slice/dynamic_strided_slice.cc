#include "cc/ops/dynamic_strided_slice/plan.h"

namespace tftrt {
namespace {

// Writes output elements [begin, end), a row at a time.
template <class Bits>
void CopyRange(const SlicePlan& plan, const Bits* x, Bits* y, Bits fill, int64_t begin,
               int64_t end) {
  const SliceAxis inner = plan.axes[0];
  int64_t at[kMaxRank], rest = begin;
  for (int d = 0; d < plan.rank; ++d) at[d] = Peel(rest, Divider<int64_t>(plan.axes[d].extent));
  while (begin < end) {
    int64_t offset = plan.start, available = inner.length - at[0];
    for (int d = 0; d < plan.rank; ++d) {
      if (at[d] < plan.axes[d].length) {
        offset += at[d] * plan.axes[d].step;
      } else {
        available = 0;
      }
    }
    const int64_t count = std::min(inner.extent - at[0], end - begin);
    const int64_t copied = std::min(available, count);
    if (inner.step == 1 && copied > 0) {
      std::copy_n(x + offset, copied, y + begin);
    } else {
      for (int64_t i = 0; i < copied; ++i) y[begin + i] = x[offset + i * inner.step];
    }
    std::fill(y + begin + copied, y + begin + count, fill);
    begin += count;
    at[0] = 0;
    for (int d = 1; d < plan.rank && ++at[d] == plan.axes[d].extent; ++d) at[d] = 0;
  }
}

}  // namespace

Status DynamicStridedSlice::Run(Cpu& cpu, const Args& args) const {
  TFTRT_TRY(CheckLengthsFit(*this, args));
  const SliceRequest request(*this, args);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (request.strides[i] == 0) return Invalid("strides[", i, "] is 0");
  }
  SliceAxis resolved[kMaxRank];
  for (int d = 0; d < request.rank; ++d) resolved[d] = request.Resolve(d, true);
  SlicePlan plan;
  plan.Build(resolved, request.rank);

  const Tensor &x = args.in[0], &y = args.out[0];
  return DispatchWidth(x.dtype, [&](auto bits) {
    using Bits = decltype(bits);
    const Bits fill = static_cast<Bits>(BitsOf(fill_value, x.dtype));
    cpu.ParallelFor(plan.size, 1, [&](int64_t begin, int64_t end) {
      CopyRange(plan, x.as<const Bits>(), y.as<Bits>(), fill, begin, end);
    });
    return Ok();
  });
}

TFTRT_OPS_REGISTER(DynamicStridedSlice);

}  // namespace tftrt
