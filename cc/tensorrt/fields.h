// Conversions between attribute values and TensorRT's plugin fields.
#pragma once

#include "cc/core/attributes.h"
#include "cc/tensorrt/abi.h"

namespace tftrt::trt {

TFTRT_API const char* Name(PluginFieldType type);

// Fields without data are left out.
TFTRT_API Status ReadFields(const PluginFieldCollection* fields, Values& values);

// Gives `field`, whose name and type are set, the data of `value`. `storage` holds the bytes.
TFTRT_API Status WriteField(const Value& value, PluginField& field, std::vector<char>& storage);

}  // namespace tftrt::trt
