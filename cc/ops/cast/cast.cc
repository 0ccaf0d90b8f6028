#include "cc/ops/cast/cast.h"

namespace tftrt {

Status Cast::Run(Cpu& cpu, const Args& args) const { return RunCast(cpu, args); }

TFTRT_OPS_REGISTER(Cast);

}  // namespace tftrt
