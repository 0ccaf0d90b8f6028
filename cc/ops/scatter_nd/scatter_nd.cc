// TensorFlow's TensorScatterUpdate, Add, Min and Max. Negative indices are out of range.
#include "cc/core/define.h"
#include "cc/ops/scatter_nd/rows.h"

namespace tftrt {

struct ScatterNd : Definition {
  static constexpr OpId kId{"TftrtScatterNd", 1};
  static constexpr TypeVar kT{"T", AllTypes{}};
  static constexpr Port kInputs[] = {
      {"data", kT}, {"indices", TypeVar::Index("Tindices")}, {"updates", kT}};
  static constexpr Port kOutputs[] = {{"output", kT}};
  static constexpr Precision kPrecision = Precision::kHalf;

  Reduction reduction = Reduction::kNone;
  void Attributes(Fields& field) {
    field("reduction", reduction, {"none", "add", "mul", "min", "max"});
  }

  Status Infer(const Shapes& in, Shapes& out) const {
    const Shape &data = in[0], &indices = in[1], &updates = in[2];
    const int outer = indices.size() - 1, depth = data.size() + outer - updates.size();
    bool fits = outer >= 0 && depth >= 1 && depth <= data.size() && !Differ(indices[outer], depth);
    for (int d = 0; fits && d < updates.size(); ++d) {
      fits = !Differ(updates[d], d < outer ? indices[d] : data[depth + d - outer]);
    }
    if (!fits) {
      return Invalid("for indices [..., K] with K >= 1, updates must be [...] + data.shape[K:]; ",
                     "got data ", data, ", indices ", indices, " and updates ", updates);
    }
    out = {data};
    return Ok();
  }

  RowScatter Problem(const Args& a) const {
    return {{a.in[0], a.in[1], a.in[2], a.out[0], 0, reduction, a.deterministic,
             Scatter::Negative::kOutOfRange},
            a.in[0].rank() + a.in[1].rank() - 1 - a.in[2].rank()};
  }
  void Workspace(Arena& arena, const Args& a) const { RowScatterWorkspace(arena, Problem(a)); }
  Status Run(Cpu& cpu, const Args& args) const { return RunRowScatter(cpu, Problem(args)); }
  Status Run(Gpu& gpu, const Args& args) const { return RunRowScatter(gpu, Problem(args)); }
};

TFTRT_OPS_REGISTER(ScatterNd);

}  // namespace tftrt
