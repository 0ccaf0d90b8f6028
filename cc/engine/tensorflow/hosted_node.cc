#include "cc/engine/tensorflow/hosted_node.h"

#include "cc/core/json.h"
#include "cc/core/serialize.h"
#include "tensorflow/core/framework/memory_types.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/public/version.h"

namespace tftrt::tf {
namespace {

using shape_inference::DimensionHandle;
using shape_inference::InferenceContext;

tftrt::Status FromTf(const absl::Status& status) {
  return status.ok() ? Ok() : Invalid(status.message());
}

std::vector<int> OnHost(const MemoryTypeVector& types) {
  std::vector<int> positions;
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i] == HOST_MEMORY) positions.push_back(i);
  }
  return positions;
}

tftrt::Status DescribeKernel(std::string_view bytes, Json::Object& answer) {
  HostedNode node;
  TFTRT_TRY(ReadHostedNode(bytes, node));
  if (!KernelDefAvailable(DeviceType(DEVICE_GPU), node->node_def)) {
    return Unsupported(node->node_def.op(), " has no GPU kernel for these types");
  }
  MemoryTypeVector inputs, outputs;
  TFTRT_TRY(FromTf(MemoryTypesForNode(OpRegistry::Global(), DeviceType(DEVICE_GPU), node->node_def,
                                      &inputs, &outputs)));
  answer = {{"host_inputs", OnHost(inputs)}, {"host_outputs", OnHost(outputs)}};
  return Ok();
}

// A shape function has no symbols, but it hands on the very handle of a size that it copies.
Json Origin(InferenceContext& c, DimensionHandle size) {
  if (c.ValueKnown(size)) return c.Value(size);
  for (int input = 0; input < c.num_inputs(); ++input) {
    for (int axis = 0; axis < c.Rank(c.input(input)); ++axis) {
      if (c.Dim(c.input(input), axis).SameHandle(size)) return std::vector{input, axis};
    }
  }
  return {};
}

tftrt::Status InferShapes(std::string_view bytes, std::string_view shape_bytes,
                          Json::Object& answer) {
  HostedNode node;
  TFTRT_TRY(ReadHostedNode(bytes, node));
  std::string name;
  Values given;
  TFTRT_TRY(Deserialize(shape_bytes, name, given));
  const size_t count = node->input_types.size();
  std::vector<PartialTensorShape> shapes(count);
  std::vector<TfTensor> constants(count);
  std::vector<const TfTensor*> values(count);
  for (size_t i = 0; i < count; ++i) {
    const Ints* sizes = std::get_if<Ints>(&given[std::to_string(i)]);
    if (!sizes) return Invalid("input ", i, " has no shape");
    TFTRT_TRY(FromTf(PartialTensorShape::BuildPartialTensorShape(*sizes, &shapes[i])));
    const TensorProto* proto = ConstantInput(node->node_def, i);
    if (proto && constants[i].FromProto(*proto)) values[i] = &constants[i];
  }

  const OpRegistrationData* op;
  TFTRT_TRY(FromTf(OpRegistry::Global()->LookUp(node->node_def.op(), &op)));
  InferenceContext c(TF_GRAPH_DEF_VERSION, node->node_def, op->op_def, shapes, values, {}, {});
  TFTRT_TRY(FromTf(c.construction_status()));
  if (op->shape_inference_fn) TFTRT_TRY(FromTf(c.Run(op->shape_inference_fn)));
  Json::Array outputs;
  for (int i = 0; i < c.num_outputs(); ++i) {
    Json::Array sizes;
    for (int axis = 0; axis < c.Rank(c.output(i)); ++axis) {
      sizes.push_back(Origin(c, c.Dim(c.output(i), axis)));
    }
    outputs.push_back(c.RankKnown(c.output(i)) ? Json(sizes) : Json());
  }
  answer = {{"shapes", outputs}};
  return Ok();
}

const char* Reply(const tftrt::Status& status, const Json::Object& answer) {
  return Json(status.ok() ? answer : Json::Object{{"error", status.message()}}).Reply();
}

}  // namespace

tftrt::Status ReadHostedNode(std::string_view bytes, HostedNode& node) {
  NodeDef def;
  if (!def.ParseFromString(std::string(bytes))) return Invalid("these bytes are no NodeDef");
  const OpDef* op;
  if (!OpRegistry::Global()->LookUpOpDef(def.op(), &op).ok()) {
    return Unsupported("it needs the op ", def.op(), ", whose library is not loaded");
  }
  AddDefaultsToNodeDef(*op, &def);
  auto is_function = [](const OpDef::AttrDef& attr) {
    return attr.type() == "func" || attr.type() == "list(func)";
  };
  if (op->is_stateful() || std::any_of(op->attr().begin(), op->attr().end(), is_function)) {
    return Unsupported(def.op(), " has state or calls a function");
  }
  DataTypeVector inputs, outputs;
  TFTRT_TRY(FromTf(InOutTypesForNode(def, *op, &inputs, &outputs)));
  def.clear_input();
  for (size_t i = 0; i < inputs.size(); ++i) {
    def.add_input("input");  // TensorFlow counts them.
    const TensorProto* constant = ConstantInput(def, i);
    if (constant && constant->dtype() != inputs[i]) {
      return Invalid("its constant for input ", i, " is not ", DataTypeString(inputs[i]));
    }
  }
  node = std::make_shared<const NodeProperties>(op, std::move(def), inputs, outputs);
  return Ok();
}

const TensorProto* ConstantInput(const NodeDef& node, int input) {
  const AttrValue* attr = AttrSlice(node).Find(Concat("_tftrt_input_", input));
  return attr ? &attr->tensor() : nullptr;
}

// Answers {host_inputs, host_outputs}, the positions that the GPU kernel keeps in host memory, or
// {error}.
TFTRT_C_API const char* tftrt_hosted_kernel(const char* node, size_t node_size) {
  Json::Object answer;
  return Reply(DescribeKernel({node, node_size}, answer), answer);
}

// Asks the op's shape function, for input shapes serialized by position, with -1 for a free axis.
// Answers {error} or {shapes}. A size is a number or an [input, axis], and null stands for unknown.
TFTRT_C_API const char* tftrt_hosted_shapes(const char* node, size_t node_size, const char* shapes,
                                            size_t shapes_size) {
  Json::Object answer;
  return Reply(InferShapes({node, node_size}, {shapes, shapes_size}, answer), answer);
}

}  // namespace tftrt::tf
