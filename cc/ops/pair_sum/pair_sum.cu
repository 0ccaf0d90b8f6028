#include "cc/ops/pair_sum/pair_sum.h"

namespace tftrt {

void PairSum::Workspace(Arena& arena, const Args& args) const { Sum().Workspace(arena, args); }

Status PairSum::Run(Gpu& gpu, const Args& args) const { return Sum().Run(gpu, args); }

}  // namespace tftrt
