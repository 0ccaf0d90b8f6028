// One call of a loaded engine, on the tensors of a GPU kernel.
#pragma once

#include "cc/engine/tensorflow/gpu.h"
#include "cc/engine/tensorflow/ports.h"

namespace tftrt::tf {

std::vector<engine::Argument> ArgumentsOf(const tensorflow::OpKernelContext& context,
                                          const Ports& ports);

// Runs the engine that `shared` has loaded, or the one specialized for these shapes, and counts the
// call. A failure sets no output. `fast_calls` holds if the caller made no choice.
tftrt::Status CallEngine(tensorflow::OpKernelContext* context, const SharedEngine& shared,
                         const std::vector<engine::Argument>& arguments, const Ports& ports,
                         bool fast_calls);

}  // namespace tftrt::tf
