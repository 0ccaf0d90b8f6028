#include "cc/core/stream.h"

#if !TFTRT_WITH_CUDA
#include "cc/core/op.h"

namespace tftrt {

Status CopyAll(void*, const std::vector<Transfer>&) { return BuiltWithoutCuda(); }
Status WaitFor(void*) { return BuiltWithoutCuda(); }
bool IsPageable(const void*) { return true; }
size_t FreeDeviceBytes() { return 0; }
Status CudaGraph::Capture(const Work&, std::unique_ptr<CudaGraph>&) { return BuiltWithoutCuda(); }

}  // namespace tftrt
#endif
