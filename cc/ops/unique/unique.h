#pragma once

#include "cc/core/define.h"
#include "cc/ops/common/bounded.h"

namespace tftrt {

struct Unique : Definition {
  static constexpr OpId kId{"TftrtUnique", 1};
  static constexpr TypeVar kT{"T", NumberTypes{}};
  static constexpr TypeVar kIndex = TypeVar::Index("out_type");
  static constexpr Port kInputs[] = {{"x", kT}};
  static constexpr Port kOutputs[] = {{"values", kT, 1},
                                      {"first_index", kIndex, 1},
                                      {"inverse", kIndex, 1},
                                      {"counts", kIndex, 1},
                                      {"count", kIndex, 0}};

  bool sorted = false;
  int64_t size = kNoSize;
  Scalar fill_value = 0;
  void Attributes(Fields& field) {
    field("sorted", sorted);
    field("size", size, Between{kNoSize});
    field("fill_value", fill_value, kT);
  }

  Status Infer(const Shapes& in, Shapes& out) const {
    const Dim all = Volume(in[0]), kept = SizeOr(size, all);
    out = {{kept}, {kept}, {all}, {kept}, {}};
    return Ok();
  }

  void Workspace(Arena&, const Args&) const;
  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

}  // namespace tftrt
