// Decides which layers of a parsed network TensorRT may round to float16.
#pragma once

#include "cc/tensorrt/abi.h"

namespace tftrt::engine {

// All but the layers of the ONNX nodes that have "[float32]" in their names.
void AllowHalfUnlessMarked(const trt::INetworkDefinition* network, trt::IBuilderConfig* config);

// Only those that the model itself has in float16.
void AllowHalfWhereDeclared(const trt::INetworkDefinition* network, trt::IBuilderConfig* config);

}  // namespace tftrt::engine
