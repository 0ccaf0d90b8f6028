// output[targets[e]] += table[sources[e]] * weights[e], without storing the messages: a layer of a
// graph network, a bag of embeddings, or the product of a sparse and a dense matrix.
#pragma once

#include <cmath>
#include <limits>
#include <optional>

#include "cc/core/define.h"
#include "cc/ops/common/leaky.h"

namespace tftrt {

// Sums are taken in float32. On either device, an edge whose target is out of range is dropped,
// and a source out of range reads a row of `stray` values.
//
// After its axis of edges, `weights` has some of the leading axes of a row, such as its heads. It
// is not read unless `weighted` is set. Without `gathered`, edge e reads row e, and `sources` is
// not read. An axis of edges that has length 1 is broadcast to that of `targets`.
//
// The output has `rows` rows, or for -1 as many as axis `like_axis` of `like` is long.
struct GatherScatter : Definition {
  enum class Combiner { kSum, kMean, kSqrtN };  // Divides by 1, the row's edges, or their root.
  enum class Stray { kZero, kNan };

  using Types = TypeList<float, Half>;
  static constexpr OpId kId{"TftrtGatherScatter", 1};
  static constexpr TypeVar kT{"T", Types{}};
  static constexpr Port kInputs[] = {{"table", kT},
                                     {"sources", TypeVar::Index("Tsources"), 1},
                                     {"targets", TypeVar::Index("Ttargets"), 1},
                                     {"weights", kT},
                                     {"like", {"Tlike", AllTypes{}}}};
  static constexpr Port kOutputs[] = {{"output", kT}};
  static constexpr Precision kPrecision = Precision::kHalf;

  Combiner combiner = Combiner::kSum;
  Stray stray = Stray::kZero;
  bool gathered = true, weighted = true;
  int64_t rows = -1, like_axis = 0;
  void Attributes(Fields& field) {
    field("combiner", combiner, {"sum", "mean", "sqrtn"});
    field("stray", stray, {"zero", "nan"});
    field("gathered", gathered);
    field("weighted", weighted);
    field("rows", rows, Between{-1});
    field("like_axis", like_axis);
  }

  std::optional<float> pair_slope;  // PairSum sets it, and has `own` in the place of `weights`.

  Status Infer(const Shapes& in, Shapes& out) const {
    const Shape &table = in[0], &targets = in[2], &weights = in[3], &like = in[4];
    if (table.empty()) return Invalid("table must have an axis of rows, got a scalar");
    auto per_edge = [&](const Shape& x) { return !Differ(x[0], targets[0]) || x[0].Is(1); };
    if (const Shape& read = gathered ? in[1] : table; !per_edge(read)) {
      return Invalid(gathered ? "sources " : "table ", read, " and targets ", targets,
                     " differ in length");
    }
    bool fits = !weights.empty() && weights.size() <= table.size() && per_edge(weights);
    for (int d = 1; fits && d < weights.size(); ++d) fits = !Differ(weights[d], table[d]);
    if (weighted && !fits) {
      return Invalid("weights ", weights, " must have the length of targets ", targets,
                     ", and then only leading axes of a row of table ", table);
    }
    if (rows < 0) TFTRT_TRY(CheckAxis("like_axis", like_axis, like.size()));
    out = {table};
    out[0][0] = rows < 0 ? like[WrapAxis(like_axis, like.size())] : Dim(rows);
    return Ok();
  }

  void Workspace(Arena&, const Args&) const;
  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

// A call with a nonempty output, as matrices. A weight scales `span` neighbours in a row.
template <class T>
struct Messages {
  Messages(const GatherScatter& op, const Args& args)
      : table(args.in[0].as<const T>()),
        weights(op.weighted ? args.in[3].as<const T>() : nullptr),
        own(op.pair_slope ? args.in[3].as<const T>() : nullptr),
        sources(args.in[1]),
        targets(args.in[2]),
        table_rows(args.in[0].shape[0]),
        rows(args.out[0].shape[0]),
        edges(args.in[2].size()),
        width(Volume(args.out[0].shape, 1)),
        heads(op.weighted ? Volume(args.in[3].shape, 1) : 1),
        span(width / heads),
        source_step(args.in[op.gathered ? 1 : 0].shape[0] != 1),
        weight_step(op.weighted && args.in[3].shape[0] != 1 ? heads : 0),
        stray(op.stray == GatherScatter::Stray::kNan ? std::numeric_limits<float>::quiet_NaN() : 0),
        slope(op.pair_slope.value_or(1)),
        combiner(op.combiner),
        gathered(op.gathered) {}

  // The row of the table, or null for a source out of range.
  TFTRT_HD const T* Source(int64_t edge) const {
    const uint64_t row = gathered ? sources[edge * source_step] : edge * source_step;
    return row < table_rows ? table + row * width : nullptr;
  }

  // The row of the output, or `rows` for an edge that is dropped.
  TFTRT_HD uint64_t Target(int64_t edge) const {
    const uint64_t row = targets[edge];
    return row < rows ? row : rows;
  }

  TFTRT_HD T Combined(float sum, uint64_t count) const {
    if (combiner == GatherScatter::Combiner::kSum || count == 0) return T(sum);
    const float n = static_cast<float>(count);
    return T(sum / (combiner == GatherScatter::Combiner::kMean ? n : sqrtf(n)));
  }

  const T *table, *weights, *own;
  IndexArray sources, targets;
  uint64_t table_rows, rows;
  int64_t edges, width, heads, span, source_step, weight_step;
  float stray, slope;
  GatherScatter::Combiner combiner;
  bool gathered;
};

}  // namespace tftrt
