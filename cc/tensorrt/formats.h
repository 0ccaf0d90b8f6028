// Which of TensorRT's types and memory formats an op takes.
#pragma once

#include "cc/core/op.h"
#include "cc/tensorrt/abi.h"

namespace tftrt::trt {

// How a plugin carries a tensor of this type, if it can. Bool travels as int32.
TFTRT_API std::optional<DataType> CarrierOf(DType type);

std::optional<DType> FromTensorRT(DataType type);

// Ports count inputs first, then outputs.
const Port& PortAt(const OpSpec& spec, int position);

// Whether `ports[position]` suits the op, given the choices before it.
bool Supports(const Op& op, int position, const PluginTensorDesc* ports);

}  // namespace tftrt::trt
