#include "cc/ops/increment/increment.h"

namespace tftrt {

Status Increment::Run(Cpu& cpu, const Args& args) const { return RunIncrement(cpu, args, inc); }

TFTRT_OPS_REGISTER(Increment);

}  // namespace tftrt
