#include "cc/tensorflow/placement.h"

#include <set>

#include "absl/algorithm/container.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/graph/node_builder.h"
#include "tensorflow/core/util/device_name_utils.h"

namespace tftrt::tf {
namespace {

using namespace ::tensorflow;

bool IsHostArgument(const Node* node) {
  if (node->type_string() != "_Arg") return false;
  const DataType type = node->output_type(0);
  return type == DT_INT32 || type == DT_STRING || type == DT_RESOURCE;
}

bool IsNamedHandle(const Node* node) {
  if (node->type_string() != "VarHandleOp") return false;
  const std::string& name = GetNodeAttrString(node->attrs(), "shared_name");
  return !name.empty() && name != ResourceHandle::ANONYMOUS_NAME;
}

// What a VarHandleOp gives where it is placed now. A device's default container is its job.
Tensor HandleOf(const Node* node) {
  DeviceNameUtils::ParsedName device;
  DeviceNameUtils::ParseFullName(node->assigned_device_name(), &device);
  const std::string& container = GetNodeAttrString(node->attrs(), "container");
  Tensor tensor(DT_RESOURCE, TensorShape());
  ResourceHandle& handle = tensor.scalar<ResourceHandle>()();
  handle.set_device(node->assigned_device_name());
  handle.set_container(container.empty() ? device.job : container);
  handle.set_name(GetNodeAttrString(node->attrs(), "shared_name"));
  handle.set_hash_code(TypeIndex::Make<Var>().hash_code());
  return tensor;
}

absl::Status MakeConstant(Graph& graph, Node* node, const Tensor& value) {
  const auto senders = node->in_nodes();
  Node* constant;
  TF_RETURN_IF_ERROR(NodeBuilder(node->name(), "HostConst")
                         .ControlInputs(std::vector<Node*>(senders.begin(), senders.end()))
                         .Attr("dtype", value.dtype())
                         .Attr("value", value)
                         .AssignedDevice(node->assigned_device_name())
                         .Finalize(&graph, &constant));
  for (const Edge* edge : node->out_edges()) {
    graph.AddEdge(constant, edge->src_output(), edge->dst(), edge->dst_input());
  }
  graph.RemoveNode(node);
  return absl::OkStatus();
}

// Calls, branches and loops put these around a tensor. Each has a kernel for host memory on a GPU.
bool PassesOn(const Edge* edge) {
  const Node* node = edge->dst();
  if (edge->IsControlEdge()) return false;
  if (node->type_string() == "_SwitchN") return edge->dst_input() == 0;
  const EdgeSet& edges = node->out_edges();
  auto is_read = [](const Edge* out) { return !out->dst()->IsSink(); };
  return node->IsControlFlow() ||
         (node->type_string() == "Identity" && std::any_of(edges.begin(), edges.end(), is_read));
}

// The argument and all that passes it on, or none if they must stay.
std::set<Node*> Movable(Node* argument, const Node* engine) {
  std::set<Node*> nodes{argument};
  for (std::vector<Node*> next{argument}; !next.empty();) {
    const Node* node = next.back();
    next.pop_back();
    for (const Edge* edge : node->out_edges()) {
      if (PassesOn(edge) && nodes.insert(edge->dst()).second) next.push_back(edge->dst());
    }
  }
  auto stays_apart = [&](Node* node) {
    return !nodes.count(node) && node->assigned_device_name() != engine->assigned_device_name();
  };
  bool is_used = false, reaches_engine = false;
  for (const Node* node : nodes) {
    for (Node* reader : node->out_nodes()) {
      if (reader->IsSink()) continue;
      if (stays_apart(reader)) return {};
      is_used |= !nodes.count(reader);
      reaches_engine |= reader == engine;
    }
    for (const Edge* edge : node->in_edges()) {  // A loop's back edge cannot cross devices.
      if (node->IsMerge() && !edge->IsControlEdge() && stays_apart(edge->src())) return {};
    }
  }
  return reaches_engine || !is_used ? nodes : std::set<Node*>();
}

// Moves a node of the engine's own host, if it can go. Returns whether it did.
bool Adopt(Node* node, const Node* engine) {
  const std::string& device = engine->assigned_device_name();
  if (DeviceTypeOf(node) != DEVICE_CPU ||
      !DeviceNameUtils::IsSameAddressSpace(node->assigned_device_name(), device)) {
    return false;
  }
  const std::set<Node*> nodes = Movable(node, engine);
  for (Node* moved : nodes)
    moved->set_assigned_device_name_index(engine->assigned_device_name_index());
  return !nodes.empty();
}

}  // namespace

std::string DeviceTypeOf(const Node* node) {
  DeviceNameUtils::ParsedName parsed;
  return DeviceNameUtils::ParseFullName(node->assigned_device_name(), &parsed) ? parsed.type : "";
}

void AdoptArguments(Graph& graph, const Node* engine) {
  for (Node* node : graph.op_nodes()) {
    if (IsHostArgument(node)) Adopt(node, engine);
  }
}

absl::Status AdoptHandles(Graph& graph, const Node* engine) {
  std::vector<Node*> handles;
  absl::c_copy_if(graph.op_nodes(), std::back_inserter(handles), IsNamedHandle);
  for (Node* node : handles) {
    const Tensor handle = HandleOf(node);
    if (Adopt(node, engine)) TF_RETURN_IF_ERROR(MakeConstant(graph, node, handle));
  }
  return absl::OkStatus();
}

}  // namespace tftrt::tf
