#include "cc/core/cuda.cuh"
#include "cc/ops/scatter_nd/rows.h"

namespace tftrt {
namespace {

int64_t* TakeRows(Arena& arena, const RowScatter& s) {
  return s.depth > 1 ? arena.Take<int64_t>(s.count()) : nullptr;
}

}  // namespace

void RowScatterWorkspace(Arena& arena, const RowScatter& s) {
  ScatterWorkspace(arena, s.Flat(TakeRows(arena, s)));
}

Status RunRowScatter(Gpu& gpu, const RowScatter& s) {
  int64_t* rows = TakeRows(gpu.workspace, s);
  if (s.depth > 1 && s.count() > 0) TFTRT_TRY(ForEach(gpu, s.count(), NumberRow(s, rows)));
  return RunScatter(gpu, s.Flat(rows));
}

}  // namespace tftrt
