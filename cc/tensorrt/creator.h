// The plugin factory: any op as a TensorRT plugin creator.
#pragma once

#include "cc/core/op.h"
#include "cc/tensorrt/abi.h"

namespace tftrt::trt {

TFTRT_API IPluginCreator* NewCreator(const OpSpec& spec);

}  // namespace tftrt::trt
