#include "cc/engine/tensorflow/node_plugins.h"

#include <deque>

#include "absl/strings/escaping.h"
#include "cc/core/json.h"
#include "cc/core/registry.h"
#include "cc/core/serialize.h"
#include "cc/tensorflow/bridge.h"
#include "cc/tensorrt/formats.h"

namespace tftrt::engine {
namespace {

Status CheckPorts(const trt::IPluginV2& plugin, const tensorflow::NodeDef& node) {
  using namespace tensorflow;
  const OpDef* op;
  DataTypeVector inputs, outputs;
  if (!OpRegistry::Global()->LookUpOpDef(node.op(), &op).ok() ||
      !InOutTypesForNode(node, *op, &inputs, &outputs).ok()) {
    return Invalid("the node's types are unknown");
  }
  if (plugin.getNbOutputs() != static_cast<int>(outputs.size())) {
    return Invalid("it has ", plugin.getNbOutputs(), " outputs, and the op has ", outputs.size());
  }
  for (const DataTypeVector* types : {&inputs, &outputs}) {
    for (DataType type : *types) {
      if (type == DT_FLOAT || type == DT_HALF || type == DT_INT32) continue;
      return Unsupported("plugins take float32, float16 and int32, not ", DataTypeString(type));
    }
  }
  return Ok();
}

Status CheckFlavour(const trt::IPluginV2& plugin, const Presentation& inputs) {
  constexpr char kImplicitBatch[] =
      "use_dynamic_shape=False, which takes the tftrt backend and TensorFlow 2.17";
  const int flavour = plugin.getTensorRTVersion() >> 24;  // Zero for a plain IPluginV2.
  const bool dynamic = flavour == int(trt::PluginVersion::kV2_DYNAMICEXT);
  if (inputs.implicit_batch) {
    if (dynamic) return Unsupported("it needs use_dynamic_shape=True");
    if (!inputs.any_constant) return Ok();
    return Unsupported("a constant input has no batch axis, so it needs use_dynamic_shape=True");
  }
  if (!flavour) return Unsupported("it needs ", kImplicitBatch);
  if (dynamic || !inputs.any_free_axis) return Ok();
  return Unsupported("it takes no dynamic shapes. Fix the shapes, or pass ", kImplicitBatch);
}

// Writes a size as a number, as ["axis", input, axis], or as [operation, size, size].
class Formulas final : public DimAlgebra {
 public:
  const void* Constant(int64_t value) override { return &terms_.emplace_back(value); }
  const void* Apply(DimOp op, const void* a, const void* b) override {
    constexpr const char* kNames[] = {"add", "sub", "mul", "floordiv", "min", "max"};
    return &terms_.emplace_back(Json::Array{kNames[static_cast<int>(op)], Term(a), Term(b)});
  }

  Dim Axis(int input, int axis) {
    return Dim::Symbol(&terms_.emplace_back(Json::Array{"axis", input, axis}), this);
  }
  static Json Of(const Dim& dim) { return dim.known() ? Json(dim.value()) : Term(dim.symbol()); }

 private:
  static Json Term(const void* symbol) {
    return symbol ? *static_cast<const Json*>(symbol) : Json();
  }

  std::deque<Json> terms_;
};

Status ParseNode(std::string_view bytes, tensorflow::NodeDef& node) {
  return node.ParseFromString(std::string(bytes)) ? Ok() : Invalid("these bytes are no NodeDef");
}

Status DescribeDefined(std::string_view node_bytes, std::string_view shape_bytes,
                       Json::Object& answer) {
  tensorflow::NodeDef node;
  TFTRT_TRY(ParseNode(node_bytes, node));
  const OpSpec* spec = FindOp(node.op());
  if (!spec) return Invalid(node.op(), " has no definition");
  std::unique_ptr<Op> op;
  TFTRT_TRY(MakeEngineOp(*spec, node, op));

  std::string name;
  Values given;
  TFTRT_TRY(Deserialize(shape_bytes, name, given));
  Formulas formulas;
  Shapes in, out;
  for (const Port& port : op->spec().inputs) {
    const Ints* sizes = std::get_if<Ints>(&given[port.name]);
    if (!sizes) return Invalid(port.name, " has no shape");
    Shape shape;
    for (int64_t size : *sizes)
      shape.push_back(size < 0 ? formulas.Axis(in.size(), shape.size()) : size);
    in.push_back(shape);
  }
  TFTRT_TRY(op->Infer(in, out));
  TFTRT_TRY(CheckOutputSizes(op->spec(), out));
  std::vector<Json::Array> shapes;
  for (const Shape& shape : out) {
    shapes.emplace_back();
    for (const Dim& dim : shape) shapes.back().push_back(Formulas::Of(dim));
  }
  answer = {{"data", absl::BytesToHexString(Serialize(spec->id.name, op->values()))},
            {"shapes", shapes}};
  return Ok();
}

Status DescribeMapped(std::string_view node_bytes, std::string_view mapping_bytes,
                      bool any_free_axis, Json::Object& answer) {
  tensorflow::NodeDef node;
  TFTRT_TRY(ParseNode(node_bytes, node));
  std::string op, data;
  trt::Mapping mapping;
  TFTRT_TRY(Deserialize(mapping_bytes, op, mapping));
  Presentation inputs;
  inputs.any_free_axis = any_free_axis;
  trt::PluginPtr plugin;
  TFTRT_TRY(MakeMappedPlugin(mapping, node, inputs, plugin));
  TFTRT_TRY(trt::SerializeMappedPlugin(mapping, *plugin, data));
  answer = {{"data", absl::BytesToHexString(data)}};
  return Ok();
}

const char* Reply(const Status& status, const Json::Object& answer) {
  return Json(status.ok() ? answer : Json::Object{{"error", status.message()}}).Reply();
}

}  // namespace

Status MakeEngineOp(const OpSpec& spec, const tensorflow::NodeDef& node, std::unique_ptr<Op>& op) {
  Values values = tf::ValuesOf(spec, node);
  for (const Port& port : spec.inputs) {
    auto same = [&](const Port& other) {
      return std::string_view(other.type.name) == port.type.name;
    };
    if (port.type.index && std::none_of(spec.outputs.begin(), spec.outputs.end(), same)) {
      values[port.type.name] = Name(DType::kInt32);
    }
  }
  TFTRT_TRY(Op::Create(spec, std::move(values), op));
  for (const auto* ports : {&spec.inputs, &spec.outputs}) {
    for (const Port& port : *ports) {
      const DType type = op->TypeOf(port).value_or(port.type.first);
      if (trt::CarrierOf(type)) continue;
      return Unsupported(
          port.name, " is ", Name(type),
          ", and an engine takes float32, float16, int32 and bool. Use one of those");
    }
  }
  return op->FitsEngine();
}

Status CheckOutputSizes(const OpSpec& spec, const Shapes& out) {
  for (int i = 0; i < out.size(); ++i) {
    Dim least = 1;
    for (const Dim& dim : out[i]) least = least * (dim.known() ? dim : 1);
    if (!Exceeds(least, INT32_MAX)) continue;
    return Unsupported(spec.outputs[i].name, " would have the shape ", out[i],
                       ", past TensorRT's limit of 2^31 - 1 elements. Pass a smaller size= if the ",
                       "op takes one, or split the input");
  }
  return Ok();
}

Status MakeMappedPlugin(const trt::Mapping& mapping, const tensorflow::NodeDef& node,
                        const Presentation& inputs, trt::PluginPtr& plugin) {
  auto find = [&](const std::string& name) {
    const tensorflow::AttrValue* attr = tensorflow::AttrSlice(node).Find(name);
    return attr ? tf::ToValue(*attr) : std::nullopt;
  };
  TFTRT_TRY(trt::MakeMappedPlugin(mapping, node.name(), find, plugin));
  TFTRT_TRY(CheckPorts(*plugin, node));
  return CheckFlavour(*plugin, inputs);
}

// Takes a NodeDef, and its inputs' shapes serialized by port, with -1 for a free axis. Answers
// {data, shapes}, with the plugin's bytes in hexadecimal and formulas for its outputs, or {error}.
TFTRT_C_API const char* tftrt_defined_plugin(const char* node, size_t node_size, const char* shapes,
                                             size_t shapes_size) {
  Json::Object answer;
  return Reply(DescribeDefined({node, node_size}, {shapes, shapes_size}, answer), answer);
}

// Takes a NodeDef and a serialized Mapping, for an explicit-batch network. Answers {data} or
// {error}.
TFTRT_C_API const char* tftrt_mapped_plugin(const char* node, size_t node_size, const char* mapping,
                                            size_t mapping_size, bool any_free_axis) {
  Json::Object answer;
  return Reply(DescribeMapped({node, node_size}, {mapping, mapping_size}, any_free_axis, answer),
               answer);
}

}  // namespace tftrt::engine
