// The activation that fused ops share.
#pragma once

#include "cc/core/macros.h"

namespace tftrt {

// A slope of 0 is ReLU, which turns -inf into 0. A slope of 1 changes nothing.
TFTRT_HD float Leaked(float value, float slope) {
  return value < 0 ? (slope == 0 ? 0 : value * slope) : value;
}

}  // namespace tftrt
