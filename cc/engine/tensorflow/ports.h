// An engine's op keeps int32 tensors in lists of their own, since TensorFlow has them on the host.
#pragma once

#include "tensorflow/core/framework/op_kernel.h"

namespace tftrt::tf {

// The op's index for each of the engine's inputs and outputs.
struct Ports {
  static absl::Status Of(const tensorflow::OpKernelConstruction& context, Ports& ports);

  std::vector<int> inputs, outputs;
};

}  // namespace tftrt::tf
