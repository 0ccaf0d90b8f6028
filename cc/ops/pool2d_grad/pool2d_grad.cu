#include "cc/core/cuda.cuh"
#include "cc/ops/pool2d_grad/pool2d_grad.h"

namespace tftrt {

Status Pool2DGrad::Run(Gpu& gpu, const Args& args) const {
  return RunPool2DGrad(gpu, *this, args, gpu.workspace.Take<uint64_t>(WinnerCount(args)));
}

}  // namespace tftrt
