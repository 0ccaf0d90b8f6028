// The device that a hosted kernel sees while its engine is recorded as a CUDA graph.
#pragma once

#include "cc/tensorflow/bridge.h"
#include "cc/tensorrt/memory.h"
#include "tensorflow/core/framework/device.h"

namespace tftrt::tf {

// TensorFlow's stream cannot be captured, since other threads use it. So this stands in for the
// real device, with a stream of its own, and with memory that the recording keeps.
class RecordingDevice : public Device {
 public:
  // `context` is a GPU kernel's, and `memory` is that of its engine.
  static tftrt::Status Create(OpKernelContext* context, trt::StreamMemory& memory,
                              std::unique_ptr<RecordingDevice>& device);

  virtual DeviceContext* context() = 0;
  virtual void* stream() const = 0;

  // Fails once a kernel has asked for something that a replay would not repeat.
  virtual tftrt::Status CheckUse() const = 0;

 protected:
  using Device::Device;
};

}  // namespace tftrt::tf
