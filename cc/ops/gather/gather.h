// TensorFlow's GatherV2 without batch dimensions, for graphs in which TensorRT fails to build its
// own. As there, an index out of range raises on a CPU and gives zeros on a GPU.
#pragma once

#include "cc/core/define.h"

namespace tftrt {

struct Gather : Definition {
  static constexpr OpId kId{"TftrtGather", 1};
  static constexpr TypeVar kT{"T", FloatTypes{}};
  static constexpr Port kInputs[] = {{"params", kT}, {"indices", TypeVar::Index("Tindices")}};
  static constexpr Port kOutputs[] = {{"output", kT}};
  static constexpr Precision kPrecision = Precision::kHalf;

  int64_t axis = 0;
  void Attributes(Fields& field) { field("axis", axis); }

  Status Infer(const Shapes& in, Shapes& out) const {
    TFTRT_TRY(CheckAxis("axis", axis, in[0].size()));
    out = {Shape{}};
    for (int d = 0; d < in[0].size(); ++d) {
      const Shape part = d == WrapAxis(axis, in[0].size()) ? in[1] : Shape{in[0][d]};
      for (const Dim& dim : part) out[0].push_back(dim);
    }
    return Ok();
  }

  // The length of the axis, and the bytes that one index selects.
  std::pair<int64_t, int64_t> Rows(const Tensor& params) const {
    const int d = WrapAxis(axis, params.rank());
    return {params.shape[d], Volume(params.shape, d + 1) * SizeOf(params.dtype)};
  }

  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

}  // namespace tftrt
