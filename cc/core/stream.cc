#include "cc/core/stream.h"

#if !TFTRT_WITH_CUDA
#include "cc/core/op.h"

namespace tftrt {

Status CopyAll(void*, const std::vector<Transfer>&) { return BuiltWithoutCuda(); }
std::unique_ptr<Courier> Courier::New() {
  struct Absent final : Courier {
    Status Copy(void*, std::vector<Transfer>) override { return BuiltWithoutCuda(); }
  };
  return std::make_unique<Absent>();
}
Status DescribeCurrentGpu(GpuInfo&) { return BuiltWithoutCuda(); }
void OnGpu(int, const std::function<void()>& work) { work(); }
Status WaitFor(void*) { return BuiltWithoutCuda(); }
Status Follow(void*, void*) { return BuiltWithoutCuda(); }
bool IsPageable(const void*) { return true; }
size_t FreeDeviceBytes() { return 0; }
Status CudaGraph::Capture(const Work&, std::unique_ptr<CudaGraph>&) { return BuiltWithoutCuda(); }

}  // namespace tftrt
#endif
