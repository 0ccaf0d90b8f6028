// Keeps an engine's graph on one device, in passes that follow placement.
#pragma once

#include "tensorflow/core/graph/graph.h"

namespace tftrt::tf {

std::string DeviceTypeOf(const tensorflow::Node* node);

// An int32, string or resource argument is host memory on either device. TensorFlow puts it on the
// CPU, where it alone can split the graph in two, with an executor for each half, and make a loop
// wait for both at each turn. This moves to the engine's device those that the engine reads, if no
// other device does, and those that are unused.
void AdoptArguments(tensorflow::Graph& graph, const tensorflow::Node* engine);

// The same for the handles of variables on the CPU, which a direct-backend engine can take from any
// device. On the engine's device a VarHandleOp would name another variable, so each becomes a
// constant.
absl::Status AdoptHandles(tensorflow::Graph& graph, const tensorflow::Node* engine);

}  // namespace tftrt::tf
