// output[t] += leaky_relu(table[s] + own[t]) for each edge from s to t, without storing the
// messages: a round of a message-passing network, once its dense layer has run on the nodes.
#pragma once

#include "cc/ops/gather_scatter/gather_scatter.h"

namespace tftrt {

// The output has the shape of `own`. Edges are read and added up as GatherScatter does.
struct PairSum : Definition {
  static constexpr OpId kId{"TftrtPairSum", 1};
  static constexpr TypeVar kT{"T", GatherScatter::Types{}};
  static constexpr Port kInputs[] = {{"table", kT},
                                     {"sources", TypeVar::Index("Tsources"), 1},
                                     {"targets", TypeVar::Index("Ttargets"), 1},
                                     {"own", kT}};
  static constexpr Port kOutputs[] = {{"output", kT}};
  static constexpr Precision kPrecision = Precision::kHalf;

  float slope = 0;
  void Attributes(Fields& field) { field("slope", slope); }

  Status Infer(const Shapes& in, Shapes& out) const {
    const Shape &table = in[0], &sources = in[1], &targets = in[2], &own = in[3];
    bool fits = !table.empty() && table.size() == own.size();
    for (int d = 1; fits && d < table.size(); ++d) fits = !Differ(table[d], own[d]);
    if (!fits) return Invalid("table ", table, " and own ", own, " must have rows of one shape");
    if (Differ(sources[0], targets[0]) && !sources[0].Is(1)) {
      return Invalid("sources ", sources, " and targets ", targets, " differ in length");
    }
    out = {own};
    return Ok();
  }

  GatherScatter Sum() const {
    GatherScatter sum;
    sum.weighted = false;
    sum.pair_slope = slope;
    return sum;
  }

  void Workspace(Arena&, const Args&) const;
  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

}  // namespace tftrt
