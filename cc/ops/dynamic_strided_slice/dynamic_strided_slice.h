#pragma once

#include "cc/core/define.h"

namespace tftrt {

// Without `size`, `y` has the shape of `x` and begins with the packed result, whose listed axes
// have the given `lengths` (-1 for a zero stride). With `size`, `lengths` is empty.
struct DynamicStridedSlice : Definition {
  static constexpr OpId kId{"TftrtDynamicStridedSlice", 1};
  static constexpr TypeVar kT{"T", AllTypes{}};
  static constexpr Port kInputs[] = {{"x", kT},
                                     {"begin", TypeVar::Index("Tbegin"), 1},
                                     {"end", TypeVar::Index("Tend"), 1},
                                     {"strides", TypeVar::Index("Tstrides"), 1}};
  static constexpr Port kOutputs[] = {{"y", kT}, {"lengths", TypeVar::Index("out_type"), 1}};

  Ints axes, size;
  Scalar fill_value = 0;
  void Attributes(Fields& field) {
    field("axes", axes);
    field("size", size, Between{0});
    field("fill_value", fill_value, kT);
  }

  Status Infer(const Shapes& in, Shapes& out) const {
    const int64_t count = axes.size();
    for (int i = 1; i <= 3; ++i) {
      if (!Differ(in[i][0], count)) continue;
      return Invalid(kInputs[i].name, " has ", in[i][0], " items, but ", count, " axes are sliced");
    }
    if (!size.empty() && size.size() != axes.size()) {
      return Invalid("size ", ToText(size), " needs one length for each of axes ", ToText(axes));
    }
    Shape y = in[0];
    bool listed[kMaxRank] = {};
    for (int i = 0; i < count; ++i) {
      TFTRT_TRY(CheckAxis("axis", axes[i], y.size()));
      const int axis = WrapAxis(axes[i], y.size());
      if (std::exchange(listed[axis], true)) return Invalid("axes ", ToText(axes), " repeats one");
      if (!size.empty()) y[axis] = size[i];
    }
    out = {y, {size.empty() ? count : 0}};
    return Ok();
  }

  bool KeepsBatchApart(const Shapes& in) const {
    auto is_batch = [&](int64_t axis) { return WrapAxis(axis, in[0].size()) == 0; };
    // Implicit-batch mode would take the length of a run-time bound for the batch size.
    const bool constant_bounds = in[1][0].known() && in[2][0].known() && in[3][0].known();
    return constant_bounds && std::none_of(axes.begin(), axes.end(), is_batch);
  }

  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

}  // namespace tftrt
