// What the adapters need from CUDA beside kernels. A stream here is a cudaStream_t.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "cc/core/macros.h"
#include "cc/core/status.h"

namespace tftrt {

struct Transfer {
  enum class Change : uint8_t { kNone, kNarrow, kWiden };  // From int64, saturating, or to int64.

  void* to;
  const void* from;
  size_t bytes;  // With a change, at the int32 end.
  Change change = Change::kNone;
  bool to_host = false, from_host = false;  // Host memory of any kind. Only a Courier takes these.
};

TFTRT_HD int32_t Saturate(int64_t value) {
  return value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : int32_t(value);
}

// Makes several copies with one launch. Each end is device memory or pinned host memory.
TFTRT_API Status CopyAll(void* stream, const std::vector<Transfer>& transfers);

// CopyAll for transfers with host ends, which pass through its own pinned memory. When Copy returns
// it is done with those ends, so it waits for the stream only if it writes to the host. Two calls
// must not overlap.
class Courier {
 public:
  static std::unique_ptr<Courier> New();

  virtual ~Courier() = default;
  virtual Status Copy(void* stream, std::vector<Transfer> transfers) = 0;
};

// Blocks until the stream's work so far is done.
TFTRT_API Status WaitFor(void* stream);

// What `stream` is given from now on runs after what `leader` has been given so far.
TFTRT_API Status Follow(void* stream, void* leader);

// Whether this is host memory that CUDA does not know. A copy reads that before it returns.
TFTRT_API bool IsPageable(const void* pointer);

// What the driver could still allocate on the current GPU.
TFTRT_API size_t FreeDeviceBytes();

struct GpuInfo {
  int ordinal = 0;
  std::string name;
  int capability = 0;  // 90 is 9.0.
};

TFTRT_API Status DescribeCurrentGpu(GpuInfo& gpu);

// Runs `work` with that GPU as this thread's current one.
void OnGpu(int ordinal, const std::function<void()>& work);

// Work that was enqueued once and can then be repeated with one launch.
class CudaGraph {
 public:
  using Work = std::function<Status(void* stream)>;

  // Calls `work` twice on a private stream. The first call runs, and does whatever is set up
  // lazily. The second is only captured.
  static Status Capture(const Work& work, std::unique_ptr<CudaGraph>& graph);

  virtual ~CudaGraph() = default;
  virtual Status Launch(void* stream) const = 0;

  // How many kernels, copies and fills it holds.
  virtual int size() const = 0;
};

}  // namespace tftrt
