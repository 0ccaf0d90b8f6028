// Any definition as a TF-TRT converter.
//
// TF-TRT runs a converter twice: to choose the segments, and again to build each engine. Every
// refusal belongs to the first run, because a later one costs the whole segment.
#include "cc/core/registry.h"
#include "cc/engine/tensorflow/node_plugins.h"
#include "cc/tensorflow/bridge.h"
#include "cc/tensorrt/library.h"
#include "cc/tensorrt/plugin.h"
#include "cc/tftrt/network.h"
#include "tensorflow/core/util/determinism.h"

namespace tftrt::conversion {
namespace {

Status CheckShapes(const Op& op, const stock::OpConverterParams& params) {
  const Dim batch = Dim::Symbol(&params);
  Shapes in, out;
  for (const stock::TRT_TensorOrWeights& input : params.inputs) {
    const trt::Dims dims = input.GetTrtDims();
    Shape shape;
    if (params.use_implicit_batch && input.is_tensor()) shape.push_back(batch);
    for (int d = 0; d < dims.nbDims; ++d)
      shape.push_back(dims.d[d] < 0 ? Dim::Unknown() : dims.d[d]);
    in.push_back(shape);
  }
  TFTRT_TRY(params.use_implicit_batch ? trt::CheckImplicitBatch(op, in, batch, out)
                                      : op.Infer(in, out));
  return engine::CheckOutputSizes(op.spec(), out);
}

// TF-TRT turns convolutions to NCHW and transposes back around each op that it does not know.
// Where the op can work before that transpose, this moves it there. TensorRT then cancels the
// transpose against the next one. `order` stays empty if the op does not move.
Status MoveAheadOfTranspose(const Network& network, const stock::OpConverterParams& params,
                            std::unique_ptr<Op>& op, Tensors& inputs, Order& order) {
  const Layout layout = op->spec().layout;
  if (layout == Layout::kLinear) return Ok();
  Tensors sources;
  Order shared;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Order own;
    sources.push_back(network.Untransposed(inputs[i], params.inputs[i].GetTrtDims().nbDims, own));
    if (!sources.back() || (i > 0 && own != shared)) return Ok();
    shared = own;
  }
  if (layout == Layout::kImage) {
    const Order to_nhwc = params.use_implicit_batch ? Order{1, 2, 0} : Order{0, 2, 3, 1};
    if (FormatOf(*op) != DataFormat::kNHWC || shared != to_nhwc) return Ok();
    TFTRT_TRY(WithFormat(*op, DataFormat::kNCHW, op));
  }
  inputs = sources;
  order = shared;
  return Ok();
}

Status Convert(const OpSpec& registered, const stock::OpConverterParams& params) {
  std::unique_ptr<Op> op;
  TFTRT_TRY(CheckInputs(params));
  // An int64 input gets this far only as a constant, which TF-TRT has narrowed without loss.
  TFTRT_TRY(engine::MakeEngineOp(registered, params.node_def, op));
  TFTRT_TRY(CheckShapes(*op, params));
  if (params.validation_only) return Ok();

  if (!registered.has_gpu_kernel) return BuiltWithoutCuda();
  TFTRT_TRY(trt::Load());
  Network network(params);
  Tensors tensors;
  Order order;
  TFTRT_TRY(network.Inputs(tensors));
  TFTRT_TRY(MoveAheadOfTranspose(network, params, op, tensors, order));

  const OpSpec& spec = op->spec();
  trt::PluginOptions options;
  options.implicit_batch = params.use_implicit_batch;
  options.deterministic = tensorflow::OpDeterminismRequired();
  options.zero_outputs = params.use_calibration && spec.outputs.size() > 1;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (params.use_implicit_batch && params.inputs[i].is_weights()) options.unbatched.push_back(i);
    if (op->TypeOf(spec.inputs[i]) == DType::kBool) {
      TFTRT_TRY(network.Cast(tensors[i], trt::DataType::kINT32));
    }
  }
  std::vector<bool> returns_bool;
  for (const Port& port : spec.outputs) returns_bool.push_back(op->TypeOf(port) == DType::kBool);

  trt::PluginPtr plugin;  // The network keeps a clone.
  TFTRT_TRY(trt::MakePlugin(std::move(op), std::move(options), plugin));
  TFTRT_TRY(network.Apply(*plugin, tensors));
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (returns_bool[i]) TFTRT_TRY(network.Cast(tensors[i], trt::DataType::kBOOL));
    if (!order.empty()) TFTRT_TRY(network.Transpose(tensors[i], order));
  }
  network.SetOutputs(tensors);
  return Ok();
}

[[maybe_unused]] const bool kRegistered = [] {
  ForEveryOp([](const OpSpec& spec) {
    if (!tf::HasNodes(spec)) return;
    stock::GetOpConverterRegistry()->Register(std::string(spec.id.name),
                                              stock::kDefaultConverterPriority,
                                              [&spec](const stock::OpConverterParams* params) {
                                                return tf::ToTf(spec, Convert(spec, *params));
                                              });
  });
  // A host with no Python has no other moment to register the plugins. The ops work without
  // TensorRT, and whatever needs it reports its absence.
  return trt::Load().ok();
}();

}  // namespace
}  // namespace tftrt::conversion
