#include "cc/tensorflow/placement.h"

#include "tensorflow/core/util/device_name_utils.h"

namespace tftrt::tf {
namespace {

using namespace ::tensorflow;

bool IsHostArgument(const Node* node) {
  if (node->type_string() != "_Arg" || DeviceTypeOf(node) != DEVICE_CPU) return false;
  const DataType type = node->output_type(0);
  return type == DT_INT32 || type == DT_STRING || type == DT_RESOURCE;
}

// From the CPU, a variable's handle would be sent to the engine at every step.
bool EntersLoopForGood(const Node* node) {
  bool is_constant = false;
  return node->type_string() == "Enter" && node->output_type(0) == DT_RESOURCE &&
         TryGetNodeAttr(node->attrs(), "is_constant", &is_constant) && is_constant;
}

bool PassesOn(const Node* node) {
  const EdgeSet& edges = node->out_edges();
  return (node->type_string() == "Identity" || EntersLoopForGood(node)) &&
         std::any_of(edges.begin(), edges.end(), [](const Edge* e) { return !e->dst()->IsSink(); });
}

// The argument and the nodes that calls and loops have put after it, or none if they must stay.
std::vector<Node*> Movable(Node* argument, const Node* engine) {
  std::vector<Node*> nodes{argument};
  bool is_used = false, reaches_engine = false;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Edge* edge : nodes[i]->out_edges()) {
      Node* reader = edge->dst();
      if (reader->IsSink()) continue;
      if (!edge->IsControlEdge() && PassesOn(reader)) {
        nodes.push_back(reader);
      } else if (reader->assigned_device_name() == engine->assigned_device_name()) {
        is_used = true;
        reaches_engine |= reader == engine;
      } else {
        return {};
      }
    }
  }
  return reaches_engine || !is_used ? nodes : std::vector<Node*>();
}

}  // namespace

std::string DeviceTypeOf(const Node* node) {
  DeviceNameUtils::ParsedName parsed;
  return DeviceNameUtils::ParseFullName(node->assigned_device_name(), &parsed) ? parsed.type : "";
}

void AdoptArguments(Graph& graph, const Node* engine) {
  const std::string device = engine->assigned_device_name();
  for (Node* node : graph.op_nodes()) {
    if (IsHostArgument(node) &&
        DeviceNameUtils::IsSameAddressSpace(node->assigned_device_name(), device)) {
      for (Node* moved : Movable(node, engine)) moved->set_assigned_device_name(device);
    }
  }
}

}  // namespace tftrt::tf
