#include "cc/tensorrt/formats.h"

namespace tftrt::trt {
namespace {

struct Vectorized {
  DataType type;
  TensorFormat format;
  int channels;  // With a multiple of this many, the format has no padding.
  bool channels_last;
};

// The formats that TensorRT's convolutions work in.
constexpr Vectorized kVectorized[] = {
    {DataType::kHALF, TensorFormat::kHWC8, 8, true},
    {DataType::kFLOAT, TensorFormat::kHWC, 1, true},
    {DataType::kHALF, TensorFormat::kCHW2, 2, false},
    {DataType::kFLOAT, TensorFormat::kCHW32, 32, false},
    {DataType::kINT8, TensorFormat::kCHW4, 4, false},
    {DataType::kINT8, TensorFormat::kCHW32, 32, false},
};

bool TakesType(const Op& op, const Port& port, DataType type) {
  const DType declared = op.TypeOf(port).value_or(port.type.first);
  if (type == CarrierOf(declared)) return true;
  if (declared == DType::kFloat16) {
    return type == DataType::kFLOAT && port.type.Allows(DType::kFloat32);
  }
  if (declared != DType::kFloat32 || op.spec().precision == Precision::kExact) return false;
  return (type == DataType::kHALF && port.type.Allows(DType::kFloat16)) ||
         (type == DataType::kINT8 && op.spec().precision == Precision::kInt8);
}

bool TakesFormat(const Op& op, const PluginTensorDesc& port) {
  if (port.format == TensorFormat::kLINEAR) return true;
  const Layout layout = op.spec().layout;
  if (layout == Layout::kLinear || port.dims.nbDims < 3) return false;
  if (layout == Layout::kImage && FormatOf(op) != DataFormat::kNCHW) return false;
  const int channels = port.dims.d[port.dims.nbDims - 3];
  return std::any_of(std::begin(kVectorized), std::end(kVectorized), [&](const Vectorized& v) {
    return v.type == port.type && v.format == port.format && channels > 0 &&
           channels % v.channels == 0 && (v.channels_last || layout == Layout::kElementwise);
  });
}

}  // namespace

std::optional<DataType> CarrierOf(DType type) {
  if (type == DType::kFloat32) return DataType::kFLOAT;
  if (type == DType::kFloat16) return DataType::kHALF;
  if (type == DType::kInt32 || type == DType::kBool) return DataType::kINT32;
  return std::nullopt;
}

std::optional<DType> FromTensorRT(DataType type) {
  if (type == DataType::kFLOAT) return DType::kFloat32;
  if (type == DataType::kHALF) return DType::kFloat16;
  if (type == DataType::kINT32) return DType::kInt32;
  if (type == DataType::kINT8) return DType::kInt8;
  return std::nullopt;
}

const Port& PortAt(const OpSpec& spec, int position) {
  const int inputs = spec.inputs.size();
  return position < inputs ? spec.inputs[position] : spec.outputs[position - inputs];
}

bool Supports(const Op& op, int position, const PluginTensorDesc* ports) {
  const Port& port = PortAt(op.spec(), position);
  for (int earlier = 0; earlier < position; ++earlier) {
    const bool same_var = std::string_view(PortAt(op.spec(), earlier).type.name) == port.type.name;
    if (same_var && ports[earlier].type != ports[position].type) return false;
  }
  return ports[position].format == ports[0].format && TakesType(op, port, ports[position].type) &&
         TakesFormat(op, ports[position]);
}

}  // namespace tftrt::trt
