// One engine's call on one set of input shapes, recorded as a CUDA graph.
#pragma once

#include "cc/core/op.h"
#include "cc/core/stream.h"
#include "cc/tensorrt/memory.h"
#include "cc/tensorrt/plan.h"

namespace tftrt::trt {

// An engine's tensor, and how the caller holds it.
struct Binding {
  std::string name;
  size_t element_bytes;
  Extents shape;
  bool wide = false;  // As int64, which is int32 in the engine.
  bool on_host = false;

  size_t bytes() const { return Volume(shape) * element_bytes; }

  Transfer In(void* engines, const void* callers) const {
    return {engines, callers, bytes(), Changing(Transfer::Change::kNarrow), false, on_host};
  }
  Transfer Out(void* callers, const void* engines) const {
    return {callers, engines, bytes(), Changing(Transfer::Change::kWiden), on_host, false};
  }

 private:
  Transfer::Change Changing(Transfer::Change how) const {
    return wide ? how : Transfer::Change::kNone;
  }
};

// A graph is valid only while its execution context stays as it was, so a recording has one to
// itself. A graph also keeps its addresses, so inputs and outputs pass through buffers that the
// recording owns. All of it happens on the memory's stream.
class TFTRT_API Recording {
 public:
  // What is slow to make and to free, and can serve another recording of the same engine.
  struct Parts {
    Owned<IExecutionContext> context;
    std::unique_ptr<Courier> courier = Courier::New();
  };

  Recording(StreamMemory& memory, std::vector<Binding> inputs, std::vector<Binding> outputs);
  ~Recording();

  // Before Open.
  void Adopt(Parts parts);

  // Waits until the GPU is done with the recording, which is then of no more use.
  Parts Dismantle();

  // Makes a context if it has none, and works out the shapes of the outputs. Nothing runs on the
  // GPU yet. The engine must let contexts share the profile, and outlive this object.
  Status Open(const ICudaEngine* engine, int profile);

  // The same, on a copy of the engine that is loaded from `plan`.
  Status OpenCopy(std::string_view plan, int profile, ILogger& logger);

  // Runs the engine on these inputs, and records it. `scratch` must outlive this object. Others on
  // the stream may share it, but none may use it during this call.
  Status Record(const std::vector<const void*>& inputs, void* scratch);

  // Two calls of this must not overlap.
  Status Replay(const std::vector<const void*>& inputs, const std::vector<void*>& outputs);

  const std::vector<Binding>& outputs() const { return outputs_; }
  int launches() const { return graph_->size(); }

 private:
  Status Stage(const std::vector<const void*>& inputs);

  StreamMemory& memory_;
  std::vector<Binding> inputs_, outputs_;
  std::vector<DeviceMemory> buffers_;  // For the inputs, and then the outputs.
  std::vector<DeviceMemory> temporaries_;
  std::unique_ptr<Courier> courier_;
  LoadedPlan copy_;
  Owned<IExecutionContext> context_;
  std::unique_ptr<CudaGraph> graph_;
  std::vector<const OpSpec*> plugins_;
};

}  // namespace tftrt::trt
