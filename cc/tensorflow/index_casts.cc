// An engine takes no int64, so traced graphs narrow an op's indices before it and widen them
// after it. Where the op runs in TensorFlow after all, this pass gives it the int64 tensors
// directly. The casts then cost nothing, and indices past 2^31 stay whole.
#include "cc/core/registry.h"
#include "cc/tensorflow/bridge.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/graph/graph.h"

namespace tftrt::tf {
namespace {

bool IsIndexCast(const Node* node, DataType from) {
  return node->attrs().Find("_tftrt_index_cast") && node->num_inputs() == 1 &&
         node->input_type(0) == from;
}

bool Uses(const Port& port, const TypeVar& var) {
  return std::string_view(port.type.name) == var.name;
}

struct Retyping {
  std::vector<std::pair<Node*, const char*>> attrs;
  bool reaches_cast = false;

  // Whether the reader at the end of `edge` can take int64. Trims are looked through.
  bool Follow(const Edge* edge) {
    Node* reader = edge->dst();
    if (edge->IsControlEdge()) return true;
    if (IsIndexCast(reader, DT_INT32)) {
      attrs.push_back({reader, "SrcT"});
      return reaches_cast = true;
    }
    if (reader->type_string() != "TftrtTrim") return false;
    attrs.push_back({reader, edge->dst_input() == 0 ? "T" : "Tindex"});
    const EdgeSet& next = reader->out_edges();
    return edge->dst_input() == 1 ||
           std::all_of(next.begin(), next.end(), [&](const Edge* e) { return Follow(e); });
  }
};

// Changes nothing unless every port of this type variable can become int64.
absl::Status Widen(Graph* graph, Node* node, const OpSpec& spec, const TypeVar& var) {
  std::vector<const Edge*> narrowed;
  for (const Edge* edge : node->in_edges()) {
    if (edge->IsControlEdge() || !Uses(spec.inputs[edge->dst_input()], var)) continue;
    if (!IsIndexCast(edge->src(), DT_INT64)) return absl::OkStatus();
    narrowed.push_back(edge);
  }
  Retyping retyping{{{node, var.name}}};
  for (const Edge* edge : node->out_edges()) {
    if (edge->IsControlEdge() || !Uses(spec.outputs[edge->src_output()], var)) continue;
    if (!retyping.Follow(edge)) return absl::OkStatus();
  }
  // An output that is alone in its type, and read only as a size, is widened unasked.
  const auto outputs = std::count_if(spec.outputs.begin(), spec.outputs.end(),
                                     [&](const Port& port) { return Uses(port, var); });
  const bool only_a_size = outputs == 1 && retyping.attrs.size() > 1;
  if (narrowed.empty() && !retyping.reaches_cast && !only_a_size) return absl::OkStatus();

  for (const auto& [changed, attr] : retyping.attrs) {
    changed->ClearAttr(attr);
    changed->AddAttr(attr, DT_INT64);
    changed->UpdateProperties();
  }
  for (const Edge* edge : narrowed) {
    Node* cast = edge->src();
    const Edge* source;
    TF_RETURN_IF_ERROR(cast->input_edge(0, &source));
    TF_RETURN_IF_ERROR(
        graph->UpdateEdge(source->src(), source->src_output(), node, edge->dst_input()));
    for (const Edge* control : cast->in_edges()) {
      if (control->IsControlEdge()) graph->AddControlEdge(control->src(), node);
    }
  }
  return absl::OkStatus();
}

class IndexCastPass final : public GraphOptimizationPass {
 public:
  absl::Status Run(const GraphOptimizationPassOptions& options) override {
    if (!options.graph || !*options.graph) return absl::OkStatus();
    Graph* graph = options.graph->get();
    for (Node* node : graph->op_nodes()) {
      const OpSpec* spec = FindOp(node->type_string());
      if (!spec) continue;
      for (const TypeVar& var : TypeVars(*spec)) {
        if (var.index) TF_RETURN_IF_ERROR(Widen(graph, node, *spec, var));
      }
    }
    return absl::OkStatus();
  }
};

// After function calls are inlined, and before grappler, which prunes the unused casts.
REGISTER_OPTIMIZATION(OptimizationPassRegistry::PRE_PLACEMENT, 60, IndexCastPass);

}  // namespace
}  // namespace tftrt::tf
