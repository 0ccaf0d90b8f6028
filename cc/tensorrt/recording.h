// One engine's call on one set of input shapes, recorded as a CUDA graph.
#pragma once

#include <string_view>

#include "cc/core/op.h"
#include "cc/core/stream.h"
#include "cc/tensorrt/abi.h"

namespace tftrt::trt {

struct Binding {
  std::string name;
  size_t element_bytes;
  Extents shape;

  size_t bytes() const { return Volume(shape) * element_bytes; }
};

// Device memory that goes back to its allocator.
struct GiveBack {
  IGpuAllocator* allocator;
  void operator()(void* memory) const { allocator->free(memory); }
};
using DeviceMemory = std::unique_ptr<void, GiveBack>;

TFTRT_API Status Allocate(IGpuAllocator& allocator, size_t bytes, DeviceMemory& memory);

// A graph is valid only while its execution context stays as it was, and TensorRT 8 gives each
// profile to one context. So a recording has a copy of the engine to itself. A graph also keeps
// its addresses, so inputs and outputs pass through buffers that the recording owns.
class TFTRT_API Recording {
 public:
  // Loads the engine and works out the shapes of `outputs`. Nothing runs on the GPU yet.
  Status Load(std::string_view plan, int profile, ILogger& logger, IGpuAllocator& allocator,
              std::vector<Binding> inputs, std::vector<Binding> outputs);

  // Runs the engine on these inputs, and records it. `scratch` must outlive this object. Other
  // recordings on the stream may share it, but none may be replayed during this call.
  Status Record(void* stream, const std::vector<const void*>& inputs, void* scratch);

  // Two calls of this must not overlap, and must use one stream.
  Status Replay(void* stream, const std::vector<const void*>& inputs,
                const std::vector<void*>& outputs) const;

  const std::vector<Binding>& outputs() const { return outputs_; }
  int launches() const { return graph_->size(); }

 private:
  Status Stage(void* stream, const std::vector<const void*>& inputs) const;

  IGpuAllocator* allocator_ = nullptr;
  std::vector<Binding> inputs_, outputs_;
  std::vector<DeviceMemory> buffers_;  // For the inputs, and then the outputs.
  Owned<IRuntime> runtime_;
  Owned<ICudaEngine> engine_;
  Owned<IExecutionContext> context_;
  std::unique_ptr<CudaGraph> graph_;
  std::vector<const OpSpec*> plugins_;
};

}  // namespace tftrt::trt
