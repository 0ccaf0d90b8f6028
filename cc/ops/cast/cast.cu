#include "cc/core/cuda.cuh"
#include "cc/ops/cast/cast.h"

namespace tftrt {

Status Cast::Run(Gpu& gpu, const Args& args) const { return RunCast(gpu, args); }

}  // namespace tftrt
