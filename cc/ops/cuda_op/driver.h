// Launches kernels from PTX text, through the CUDA driver.
#pragma once

#include <map>
#include <mutex>

#include "cc/core/status.h"

namespace tftrt::cuda_op {

// One kernel. The driver compiles it at its first launch on each GPU, and then keeps it for good,
// because a CUDA graph may hold it. Several threads may launch it at once.
class PtxKernel {
 public:
  // `sizes` are the grid, the block and the bytes of shared memory. Every call names the same code.
  Status Launch(const std::string& ptx, const std::string& entry, const unsigned (&sizes)[7],
                void** parameters, void* stream);

 private:
  std::mutex mutex_;
  std::map<void*, void*> functions_;  // By context.
};

}  // namespace tftrt::cuda_op
