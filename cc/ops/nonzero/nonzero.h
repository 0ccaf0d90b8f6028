#pragma once

#include "cc/core/define.h"
#include "cc/ops/common/bounded.h"

namespace tftrt {

struct Nonzero : Definition {
  static constexpr OpId kId{"TftrtNonzero", 1};
  static constexpr TypeVar kIndex = TypeVar::Index("out_type");
  static constexpr Port kInputs[] = {{"x", {"T", AllTypes{}}}};
  static constexpr Port kOutputs[] = {{"indices", kIndex, 2}, {"count", kIndex, 0}};

  int64_t size = kNoSize;
  Scalar fill_value = 0;
  void Attributes(Fields& field) {
    field("size", size, Between{kNoSize});
    field("fill_value", fill_value, kIndex);
  }

  Status Infer(const Shapes& in, Shapes& out) const {
    out = {{SizeOr(size, Volume(in[0])), in[0].size()}, {}};
    return Ok();
  }

  void Workspace(Arena&, const Args&) const;
  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

// Tests bits, so that subnormals count even where the processor flushes them to zero.
template <class Bits>
struct IsNonzero {
  Bits magnitude;

  explicit IsNonzero(DType type) : magnitude(static_cast<Bits>(~Bits{0}) >> IsFloat(type)) {}
  TFTRT_HD bool operator()(Bits bits) const { return (bits & magnitude) != 0; }
};

inline Status CheckCoordinatesFit(const Args& args) {
  for (int64_t extent : args.in[0].shape) TFTRT_TRY(CheckIndexFits(args.out[0].dtype, extent - 1));
  return Ok();
}

}  // namespace tftrt
