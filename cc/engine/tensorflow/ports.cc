#include "cc/engine/tensorflow/ports.h"

#include "tensorflow/core/framework/node_def_util.h"

namespace tftrt::tf {
namespace {

using namespace ::tensorflow;

// Finds each of `types` in the op's list `name`, or in the list of int32 that goes with it.
absl::Status Locate(const std::vector<DataType>& types, DataTypeSlice ports,
                    const NameRangeMap& lists, const std::string& name, std::vector<int>& indices) {
  const auto mismatch = absl::InvalidArgumentError("TftrtEngine's lists of types disagree");
  auto on_device = lists.at(name), on_host = lists.at("host_" + name);
  for (DataType type : types) {
    auto& [next, end] = type == DT_INT32 ? on_host : on_device;
    if (next == end || ports[next] != type) return mismatch;
    indices.push_back(next++);
  }
  const bool all_found = on_device.first == on_device.second && on_host.first == on_host.second;
  return all_found ? absl::OkStatus() : mismatch;
}

}  // namespace

absl::Status Ports::Of(const OpKernelConstruction& context, Ports& ports) {
  std::vector<DataType> arguments, results;
  TF_RETURN_IF_ERROR(context.GetAttr("argument_types", &arguments));
  TF_RETURN_IF_ERROR(context.GetAttr("result_types", &results));
  const OpDef* op;
  NameRangeMap inputs, outputs;
  TF_RETURN_IF_ERROR(OpRegistry::Global()->LookUpOpDef(context.def().op(), &op));
  TF_RETURN_IF_ERROR(NameRangesForNode(context.def(), *op, &inputs, &outputs));
  TF_RETURN_IF_ERROR(Locate(arguments, context.input_types(), inputs, "inputs", ports.inputs));
  return Locate(results, context.output_types(), outputs, "outputs", ports.outputs);
}

}  // namespace tftrt::tf
