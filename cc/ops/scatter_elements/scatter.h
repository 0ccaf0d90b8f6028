// The scatter that scatter_elements, scatter_nd and segment_reduce all reduce to.
#pragma once

#include "cc/core/device.h"
#include "cc/core/divider.h"

namespace tftrt {

enum class Reduction { kNone, kAdd, kMul, kMin, kMax, kMean };

struct Scatter {
  enum class Negative { kFromEnd, kOutOfRange, kDropped };

  Tensor data, indices, updates, out;  // `out` may be `data`.
  int axis;
  Reduction reduction;
  bool deterministic;
  Negative negative = Negative::kFromEnd;
  bool validate = false;  // Makes the GPU wait and raise, as the CPU does, on a bad index.

  Status BadIndex(int64_t position, int64_t value) const {
    const int64_t n = data.shape[axis];
    return Invalid("indices has ", value, " at flat position ", position, ", outside [",
                   negative == Negative::kFromEnd ? -n : 0, ", ", n, ")");
  }
};

void ScatterWorkspace(Arena& arena, const Scatter& scatter);
Status RunScatter(Cpu& cpu, const Scatter& scatter);
Status RunScatter(Gpu& gpu, const Scatter& scatter);

// Maps a position in `updates` to its index and its target. Dimensions run innermost first, and
// neighbours that step alike are merged.
template <class Offset>
struct ScatterMap {
  struct Dimension {
    Divider<Offset> extent;
    Offset out_step, index_step;  // Zero along the axis, and where indices broadcast.
  };

  explicit ScatterMap(const Scatter& s)
      : axis_size(s.data.shape[s.axis]),
        axis_step(Volume(s.data.shape, s.axis + 1)),
        wrap(s.negative == Scatter::Negative::kFromEnd ? axis_size : 0) {
    for (int d = s.updates.rank() - 1; d >= 0; --d) {
      const int64_t extent = s.updates.shape[d];
      if (extent == 1) continue;
      const Offset out_step = d == s.axis ? 0 : Volume(s.data.shape, d + 1);
      const Offset index_step = s.indices.shape[d] == 1 ? 0 : Volume(s.indices.shape, d + 1);
      Dimension* inner = rank ? &dims[rank - 1] : nullptr;
      if (inner && out_step == inner->out_step * inner->extent.divisor &&
          index_step == inner->index_step * inner->extent.divisor) {
        inner->extent = Divider<Offset>(inner->extent.divisor * extent);
      } else {
        dims[rank++] = {Divider<Offset>(extent), out_step, index_step};
      }
    }
    if (rank == 0) dims[rank++] = {Divider<Offset>(1), 0, 0};
  }

  // `base` is the target for an index of zero.
  TFTRT_HD void Locate(Offset position, Offset& base, Offset& index_at) const {
    base = index_at = 0;
    for (int d = 0; d < kMaxRank; ++d) {
      const bool last = d == rank - 1;
      const Offset at = last ? position : Peel(position, dims[d].extent);
      base += at * dims[d].out_step;
      index_at += at * dims[d].index_step;
      if (last) break;
    }
  }

  // The place along the axis. It is `axis_size` or more for an index out of range.
  TFTRT_HD uint64_t Row(int64_t index) const { return index < 0 ? index + wrap : index; }

  uint64_t axis_size;
  Offset axis_step;
  int64_t wrap;
  int rank = 0;
  Dimension dims[kMaxRank];
};

template <Reduction kReduction, class T>
TFTRT_HD T Combine(T current, T update) {
  if constexpr (kReduction == Reduction::kNone) return update;
  if constexpr (kReduction == Reduction::kMul) return WrappingMul(current, update);
  if constexpr (kReduction == Reduction::kMin) return MinOrNan(current, update);
  if constexpr (kReduction == Reduction::kMax) return MaxOrNan(current, update);
  return WrappingAdd(current, update);
}

// 16-bit floats round once, at the end, and a mean of int32 cannot overflow.
template <class T, Reduction kReduction>
using Accumulated = std::conditional_t<
    kReduction == Reduction::kNone, T,
    std::conditional_t<kReduction == Reduction::kMean && std::is_integral_v<T>, int64_t, Wide<T>>>;

// The mean of an original value and its `updates`. Integers round down.
template <class T, class Acc>
TFTRT_HD T Mean(Acc sum, int64_t updates) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(sum / (updates + 1) - (sum % (updates + 1) < 0));
  } else {
    return T(sum / static_cast<Acc>(updates + 1));
  }
}

template <class To>
struct ConvertTo {
  template <class From>
  TFTRT_HD To operator()(From value) const {
    return To(value);
  }
};

// Calls `body(T{}, reduction)`, where the reduction is a std::integral_constant. kNone only
// moves elements, so it gets an unsigned T of the right width.
template <class Body>
Status DispatchScatter(const Scatter& s, Body&& body) {
  using R = Reduction;
  if (s.reduction == R::kNone) {
    return DispatchWidth(
        s.data.dtype, [&](auto bits) { return body(bits, std::integral_constant<R, R::kNone>{}); });
  }
  return Dispatch(NumberTypes{}, s.data.dtype, [&](auto tag) {
    if (s.reduction == R::kAdd) return body(tag, std::integral_constant<R, R::kAdd>{});
    if (s.reduction == R::kMul) return body(tag, std::integral_constant<R, R::kMul>{});
    if (s.reduction == R::kMin) return body(tag, std::integral_constant<R, R::kMin>{});
    if (s.reduction == R::kMax) return body(tag, std::integral_constant<R, R::kMax>{});
    return body(tag, std::integral_constant<R, R::kMean>{});
  });
}

}  // namespace tftrt
