#include "cc/tensorflow/placement.h"

#include <set>

#include "tensorflow/core/util/device_name_utils.h"

namespace tftrt::tf {
namespace {

using namespace ::tensorflow;

bool IsHostArgument(const Node* node) {
  if (node->type_string() != "_Arg" || DeviceTypeOf(node) != DEVICE_CPU) return false;
  const DataType type = node->output_type(0);
  return type == DT_INT32 || type == DT_STRING || type == DT_RESOURCE;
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
