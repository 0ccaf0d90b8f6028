// TF-TRT makes a builder for each engine, and the first one alive takes many seconds to unpack
// TensorRT's kernels. While one is held, the others start at once.
#include "cc/tensorrt/library.h"
#include "tensorflow/compiler/tf2tensorrt/utils/trt_logger.h"

namespace tftrt::conversion {

// Needs a GPU. Returns null on failure. The logger is TF-TRT's, since TensorRT keeps only one.
TFTRT_C_API void* tftrt_hold_builder() {
  if (!trt::Load().ok()) return nullptr;
  return trt::NewBuilder(*tensorflow::tensorrt::Logger::GetLogger()).release();
}

TFTRT_C_API void tftrt_release_builder(void* builder) {
  if (builder) trt::Delete()(builder);
}

}  // namespace tftrt::conversion
