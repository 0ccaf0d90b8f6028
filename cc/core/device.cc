#include "cc/core/device.h"

#if !TFTRT_WITH_CUDA
#include "cc/core/op.h"

namespace tftrt {

Status CopyOnGpu(Gpu&, void*, const void*, size_t) { return BuiltWithoutCuda(); }
Status FillOnGpu(Gpu&, void*, uint8_t, size_t) { return BuiltWithoutCuda(); }

}  // namespace tftrt
#endif
