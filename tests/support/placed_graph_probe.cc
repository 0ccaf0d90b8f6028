// Runs the passes that follow placement on a graph that names its devices. No GPU is needed.
#include "tensorflow/core/common_runtime/graph_constructor.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/framework/op_kernel.h"

using namespace tensorflow;

absl::Status Rewrite(GraphDef& def) {
  auto graph = std::make_unique<Graph>(OpRegistry::Global());
  TF_RETURN_IF_ERROR(ConvertGraphDefToGraph({}, def, graph.get()));
  for (Node* node : graph->op_nodes()) node->set_assigned_device_name(node->requested_device());
  GraphOptimizationPassOptions options;
  options.graph = &graph;
  const auto& phases = OptimizationPassRegistry::Global()->groups().at(
      OptimizationPassRegistry::POST_REWRITE_FOR_EXEC);
  for (const auto& pass : phases.at(90)) TF_RETURN_IF_ERROR(pass->Run(options));
  graph->ToGraphDef(&def);
  for (const NodeDef& node : def.node()) {
    const bool on_gpu = node.device().find("GPU") != std::string::npos;
    TF_RETURN_IF_ERROR(FindKernelDef(on_gpu ? DEVICE_GPU : DEVICE_CPU, node, nullptr, nullptr));
  }
  return absl::OkStatus();
}

// Returns the size of the new graph, or minus the size of an error.
extern "C" long rewrite(const char* bytes, size_t size, const char** result) {
  static std::string held;
  GraphDef def;
  def.ParseFromArray(bytes, size);
  const absl::Status status = Rewrite(def);
  held = status.ok() ? def.SerializeAsString() : status.ToString();
  *result = held.data();
  return status.ok() ? held.size() : -held.size();
}
