#include "cc/core/define.h"
#include "cc/ops/scatter_elements/scatter.h"

namespace tftrt {

struct ScatterElements : Definition {
  static constexpr OpId kId{"TftrtScatterElements", 1};
  static constexpr TypeVar kT{"T", NumberTypes{}};
  static constexpr Port kInputs[] = {
      {"data", kT}, {"indices", TypeVar::Index("Tindices")}, {"updates", kT}};
  static constexpr Port kOutputs[] = {{"output", kT}};
  static constexpr Precision kPrecision = Precision::kHalf;

  int64_t axis = 0;
  Reduction reduction = Reduction::kNone;
  bool validate_indices = false;
  void Attributes(Fields& field) {
    field("axis", axis);
    field("reduction", reduction, {"none", "add", "mul", "min", "max", "mean"});
    field("validate_indices", validate_indices);
  }

  Status Infer(const Shapes& in, Shapes& out) const {
    const Shape &data = in[0], &indices = in[1], &updates = in[2];
    if (indices.size() != data.size() || updates.size() != data.size()) {
      return Invalid("data ", data, ", indices ", indices, " and updates ", updates,
                     " must have the same rank");
    }
    TFTRT_TRY(CheckAxis("axis", axis, data.size()));
    for (int d = 0; d < data.size(); ++d) {
      if (Differ(indices[d], updates[d]) && !indices[d].Is(1)) {
        return Invalid("indices ", indices, " does not broadcast to updates ", updates);
      }
      if (d != WrapAxis(axis, data.size()) && Exceeds(updates[d], data[d])) {
        return Invalid("updates ", updates, " is longer than data ", data, " on axis ", d);
      }
    }
    out = {data};
    return Ok();
  }

  Status FitsEngine() const {
    if (!validate_indices) return Ok();
    return Unsupported("validate_indices=True waits for the GPU, which a plugin must not do");
  }
  bool KeepsBatchApart(const Shapes& in) const { return WrapAxis(axis, in[0].size()) != 0; }

  Scatter Problem(const Args& a) const {
    Scatter s{a.in[0],   a.in[1],        a.in[2], a.out[0], WrapAxis(axis, a.in[0].rank()),
              reduction, a.deterministic};
    s.validate = validate_indices;
    return s;
  }
  void Workspace(Arena& arena, const Args& args) const { ScatterWorkspace(arena, Problem(args)); }
  Status Run(Cpu& cpu, const Args& args) const { return RunScatter(cpu, Problem(args)); }
  Status Run(Gpu& gpu, const Args& args) const { return RunScatter(gpu, Problem(args)); }
};

TFTRT_OPS_REGISTER(ScatterElements);

}  // namespace tftrt
