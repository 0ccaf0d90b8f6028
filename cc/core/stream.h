// What the adapters need from CUDA beside kernels. A stream here is a cudaStream_t.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cc/core/macros.h"
#include "cc/core/status.h"

namespace tftrt {

struct Transfer {
  void* to;
  const void* from;
  size_t bytes;
};

// Makes several copies with one launch. Each end is device memory or pinned host memory.
TFTRT_API Status CopyAll(void* stream, const std::vector<Transfer>& transfers);

// Blocks until the stream's work so far is done.
TFTRT_API Status WaitFor(void* stream);

// Whether this is host memory that CUDA does not know. A copy reads that before it returns.
TFTRT_API bool IsPageable(const void* pointer);

// What the driver could still allocate on the current GPU.
TFTRT_API size_t FreeDeviceBytes();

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
