// Arithmetic whose last bit decides a comparison.
#pragma once

#include "cc/core/macros.h"

namespace tftrt {

// A product that nvcc does not fuse with the sum that follows it.
TFTRT_HD float RoundedProduct(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

}  // namespace tftrt
