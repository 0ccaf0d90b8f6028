#include "cc/ops/scatter_nd/rows.h"

#include <vector>

namespace tftrt {

Status RunRowScatter(Cpu& cpu, const RowScatter& s) {
  std::vector<int64_t> rows(s.depth > 1 ? s.count() : 0);
  TFTRT_TRY(ForEach(cpu, rows.size(), NumberRow(s, rows.data()), s.depth));
  if (const auto bad = std::find(rows.begin(), rows.end(), -1); bad != rows.end()) {
    const int64_t row = bad - rows.begin();
    Extents at;
    for (int d = 0; d < s.depth; ++d) at.push_back(IndexArray(s.whole.indices)[row * s.depth + d]);
    return Invalid("indices has ", at, " in row ", row, ", outside the shape ", s.whole.out.shape);
  }
  return RunScatter(cpu, s.Flat(rows.data()));
}

}  // namespace tftrt
