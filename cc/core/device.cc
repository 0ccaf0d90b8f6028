#include "cc/core/device.h"

#include <stdexcept>

#include "cc/core/op.h"

namespace tftrt {

void ThrowWrongType(DType held, DType wanted) {
  throw std::logic_error(Concat("as<T>() asked for ", Name(wanted), ", and the tensor holds ",
                                Name(held), ". Choose T with Dispatch"));
}

#if !TFTRT_WITH_CUDA
Status CopyOnGpu(Gpu&, void*, const void*, size_t) { return BuiltWithoutCuda(); }
Status FillOnGpu(Gpu&, void*, uint8_t, size_t) { return BuiltWithoutCuda(); }
#endif

}  // namespace tftrt
