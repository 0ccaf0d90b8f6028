#include "cc/ops/pool2d_grad/pool2d_grad.h"

namespace tftrt {

Status Pool2DGrad::Run(Cpu& cpu, const Args& args) const {
  std::vector<uint64_t> winners(WinnerCount(args));
  return RunPool2DGrad(cpu, *this, args, winners.data());
}

TFTRT_OPS_REGISTER(Pool2DGrad);

}  // namespace tftrt
