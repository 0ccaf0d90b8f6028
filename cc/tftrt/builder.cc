// TF-TRT makes a builder for each engine, and the first one alive takes many seconds to unpack
// TensorRT's kernels. While one is held, the others start at once.
#include <dlfcn.h>

#include "cc/tensorrt/library.h"
#include "tensorflow/compiler/tf2tensorrt/utils/trt_logger.h"

namespace tftrt::conversion {

// Needs a GPU. Returns null on failure. The logger is TF-TRT's, since TensorRT keeps only one.
TFTRT_C_API void* tftrt_hold_builder() {
  if (!trt::Load().ok()) return nullptr;
  const auto create = reinterpret_cast<void* (*)(trt::ILogger*, int32_t)>(
      dlsym(trt::Attached()->core, "createInferBuilder_INTERNAL"));
  return create ? create(tensorflow::tensorrt::Logger::GetLogger(), trt::Attached()->version)
                : nullptr;
}

TFTRT_C_API void tftrt_release_builder(void* builder) {
  if (builder) trt::Delete()(builder);
}

}  // namespace tftrt::conversion
