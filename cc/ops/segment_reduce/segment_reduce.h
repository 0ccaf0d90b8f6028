// TensorFlow's UnsortedSegmentSum, Prod, Min and Max, and with `coordinates` its ScatterNd.
#pragma once

#include <limits>

#include "cc/core/define.h"
#include "cc/ops/scatter_nd/rows.h"

namespace tftrt {

// The output's leading axes have the given `sizes`. A plugin cannot size its output from a value,
// so each -1 among them stands for an axis of `like`, which `like_axes` names. Only the shape of
// `like` is read.
//
// Without `coordinates` there is one leading axis, and negative ids are dropped. With it, the last
// axis of `ids` holds one coordinate for each leading axis, and negative ones are out of range.
struct SegmentReduce : Definition {
  enum class Fold { kAdd, kMul, kMin, kMax };

  static constexpr OpId kId{"TftrtSegmentReduce", 1};
  static constexpr TypeVar kT{"T", NumberTypes{}};
  static constexpr Port kInputs[] = {
      {"data", kT}, {"ids", TypeVar::Index("Tindices")}, {"like", {"Tlike", AllTypes{}}}};
  static constexpr Port kOutputs[] = {{"output", kT}};
  static constexpr Precision kPrecision = Precision::kHalf;

  Fold reduction = Fold::kAdd;
  Ints sizes = {-1}, like_axes = {0};
  bool coordinates = false;
  void Attributes(Fields& field) {
    field("reduction", reduction, {"add", "mul", "min", "max"});
    field("sizes", sizes, Between{-1});
    field("like_axes", like_axes);
    field("coordinates", coordinates);
  }

  Status CheckAttributes() const {
    if (sizes.empty() || (sizes.size() > 1 && !coordinates)) {
      return Invalid("sizes ", ToText(sizes), " needs one item, or with coordinates at least one");
    }
    if (std::count(sizes.begin(), sizes.end(), -1) != static_cast<int64_t>(like_axes.size())) {
      return Invalid("like_axes ", ToText(like_axes), " needs one axis for each -1 in sizes ",
                     ToText(sizes));
    }
    return Ok();
  }

  Status Infer(const Shapes& in, Shapes& out) const {
    const Shape &data = in[0], &ids = in[1], &like = in[2];
    const int outer = ids.size() - coordinates;
    if (coordinates && (outer < 0 || Differ(ids[outer], static_cast<int64_t>(sizes.size())))) {
      return Invalid("ids ", ids, " must end in an axis of ", sizes.size(), " coordinates");
    }
    for (int d = 0; d < outer; ++d) {
      if (d < data.size() && !Differ(ids[d], data[d])) continue;
      return Invalid("data ", data, " does not have one row for each of ids ", ids);
    }
    Shape output;
    auto axis = like_axes.begin();
    for (int64_t size : sizes) {
      if (size < 0) TFTRT_TRY(CheckAxis("like_axes", *axis, like.size()));
      output.push_back(size < 0 ? like[WrapAxis(*axis++, like.size())] : Dim(size));
    }
    for (int d = outer; d < data.size(); ++d) output.push_back(data[d]);
    if (output.overflowed()) return Invalid("the output would have more than ", kMaxRank, " axes");
    out = {output};
    return Ok();
  }

  RowScatter Problem(const Args& a) const {
    constexpr Reduction kFolds[] = {Reduction::kAdd, Reduction::kMul, Reduction::kMin,
                                    Reduction::kMax};
    return {{a.out[0], a.in[1], a.in[0], a.out[0], 0, kFolds[static_cast<int>(reduction)],
             a.deterministic,
             coordinates ? Scatter::Negative::kOutOfRange : Scatter::Negative::kDropped},
            static_cast<int>(sizes.size())};
  }
  void Workspace(Arena& arena, const Args& a) const { RowScatterWorkspace(arena, Problem(a)); }
  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

// The value of an empty segment. For min and max it is finite in the type that the kernel runs in.
template <class T>
T EmptySegment(SegmentReduce::Fold fold) {
  using Fold = SegmentReduce::Fold;
  if (fold == Fold::kAdd || fold == Fold::kMul) return T(Wide<T>(fold == Fold::kMul));
  if constexpr (kIs16BitFloat<T>) {
    const float largest = std::is_same_v<T, Half> ? 0x1.ffcp15f : 0x1.fep127f;
    return T(fold == Fold::kMin ? largest : -largest);
  } else {
    return fold == Fold::kMin ? std::numeric_limits<T>::max() : std::numeric_limits<T>::lowest();
  }
}

template <class T>
struct FillWith {
  T* out;
  T value;
  TFTRT_HD void operator()(int64_t i) const { out[i] = value; }
};

template <class Device>
Status RunSegmentReduce(Device& device, const SegmentReduce& op, const Args& args) {
  const Tensor& out = args.out[0];
  TFTRT_TRY(Dispatch(NumberTypes{}, out.dtype, [&](auto tag) {
    using T = decltype(tag);
    return ForEach(device, out.size(), FillWith<T>{out.as<T>(), EmptySegment<T>(op.reduction)});
  }));
  return RunRowScatter(device, op.Problem(args));
}

}  // namespace tftrt
