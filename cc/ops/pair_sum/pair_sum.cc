#include "cc/ops/pair_sum/pair_sum.h"

namespace tftrt {

Status PairSum::Run(Cpu& cpu, const Args& args) const { return Sum().Run(cpu, args); }

TFTRT_OPS_REGISTER(PairSum);

}  // namespace tftrt
