#include "cc/core/cuda.cuh"
#include "cc/ops/increment/increment.h"

namespace tftrt {
namespace {

struct AddQuantized {
  float gain, offset;
  __device__ int8_t operator()(int8_t x) const {
    return static_cast<int8_t>(max(-128, min(127, __float2int_rn(x * gain + offset))));
  }
};

}  // namespace

Status Increment::Run(Gpu& gpu, const Args& args) const {
  const Tensor &x = args.in[0], &y = args.out[0];
  if (x.dtype != DType::kInt8) return RunIncrement(gpu, args, inc);
  return Transform(gpu, x.as<const int8_t>(), y.as<int8_t>(), x.size(),
                   AddQuantized{x.scale / y.scale, inc.As<float>() / y.scale});
}

}  // namespace tftrt
