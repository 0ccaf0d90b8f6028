// A scatter of whole rows, each addressed by coordinates on the leading axes of the output.
#pragma once

#include "cc/ops/scatter_elements/scatter.h"

namespace tftrt {

struct RowScatter {
  Scatter whole;  // With the op's own shapes. Its axis is not used.
  int depth;      // How many coordinates address a row.

  int64_t count() const { return whole.indices.size() / depth; }

  // The same problem on matrices. With several coordinates, `rows` holds each row's number.
  Scatter Flat(int64_t* rows) const {
    Scatter s = whole;
    const int64_t width = Volume(s.out.shape, depth);
    s.axis = 0;
    s.data.shape = s.out.shape = Extents{Volume(s.out.shape, 0, depth), width};
    s.updates.shape = {count(), width};
    s.indices.shape = {count(), 1};
    if (depth > 1) s.indices.data = rows, s.indices.dtype = DType::kInt64;
    return s;
  }
};

// Turns coordinates into a row's number, or into -1 if any of them is out of range.
struct NumberRow {
  NumberRow(const RowScatter& s, int64_t* rows)
      : indices(s.whole.indices), depth(s.depth), rows(rows) {
    std::copy_n(s.whole.out.shape.begin(), depth, extents);
  }

  TFTRT_HD void operator()(int64_t i) const {
    uint64_t row = 0;
    bool inside = true;
    for (int d = 0; d < depth; ++d) {
      const uint64_t at = indices[i * depth + d];
      inside &= at < extents[d];
      row = row * extents[d] + at;
    }
    rows[i] = inside ? static_cast<int64_t>(row) : -1;
  }

  IndexArray indices;
  int depth;
  int64_t* rows;
  uint64_t extents[kMaxRank] = {};
};

void RowScatterWorkspace(Arena& arena, const RowScatter& scatter);
Status RunRowScatter(Cpu& cpu, const RowScatter& scatter);
Status RunRowScatter(Gpu& gpu, const RowScatter& scatter);

}  // namespace tftrt
