// The ops of the direct backend. Only TftrtEngine is ever saved in a model.
#include "tensorflow/core/common_runtime/input_colocation_exemption_registry.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"

namespace tensorflow {
namespace {

// The int32 outputs follow the others.
absl::Status EngineShapes(shape_inference::InferenceContext* c) {
  std::vector<DataType> types;
  std::vector<PartialTensorShape> shapes;
  TF_RETURN_IF_ERROR(c->GetAttr("result_types", &types));
  TF_RETURN_IF_ERROR(c->GetAttr("result_shapes", &shapes));
  if (types.size() != c->num_outputs() || shapes.size() != types.size()) {
    return absl::InvalidArgumentError("TftrtEngine needs a type and a shape for each output");
  }
  int next = 0;
  for (const bool on_host : {false, true}) {
    for (size_t i = 0; i < types.size(); ++i) {
      if ((types[i] == DT_INT32) != on_host) continue;
      shape_inference::ShapeHandle shape;
      TF_RETURN_IF_ERROR(c->MakeShapeFromPartialTensorShape(shapes[i], &shape));
      c->set_output(next++, shape);
    }
  }
  return absl::OkStatus();
}

// TensorFlow keeps int32 on the host, so those tensors are in lists of their own. `argument_types`
// and `result_types` give the order that the engine and the fallback have them in.
#define TFTRT_REGISTER_CALL_OP(name)                       \
  REGISTER_OP(name)                                        \
      .Output("outputs: Tout")                             \
      .Output("host_outputs: Nout * int32")                \
      .Attr("Tin: list({float, half, int64, bool}) >= 0")  \
      .Attr("Nin: int >= 0")                               \
      .Attr("Tout: list({float, half, int64, bool}) >= 0") \
      .Attr("Nout: int >= 0")                              \
      .Attr("argument_types: list(type) >= 0")             \
      .Attr("result_types: list(type)")                    \
      .Attr("fast_calls: bool = true")

#define TFTRT_REGISTER_ENGINE_OP(name)    \
  TFTRT_REGISTER_CALL_OP(name)            \
      .Attr("result_shapes: list(shape)") \
      .Attr("engine_name: string")        \
      .Attr("fallback: func")             \
      .Attr("allow_build: bool = true")   \
      .SetShapeFn(EngineShapes)

// The fallback takes the variables after the arguments. They are constants here, so the op has no
// state.
TFTRT_REGISTER_ENGINE_OP("TftrtEngine")
    .Input("file: string")
    .Input("inputs: Tin")
    .Input("host_inputs: Nin * int32")
    .Input("variables: Tvariables")
    .Attr("Tvariables: list({resource}) >= 0");

// The same, with the file and the variables that TftrtBindSources was given under `binding`. Each
// argument of a function costs the host microseconds a call, and a model may have hundreds.
TFTRT_REGISTER_ENGINE_OP("TftrtBoundEngine")
    .Input("inputs: Tin")
    .Input("host_inputs: Nin * int32")
    .Attr("binding: string");

// The binding lasts while `keeper` does.
REGISTER_OP("TftrtBindSources")
    .Input("file: string")
    .Input("binding: string")
    .Input("variables: Tvariables")
    .Output("keeper: resource")
    .Attr("Tvariables: list({resource}) >= 0")
    .SetShapeFn(shape_inference::ScalarShape);

// Readies an engine ahead of its first call. It stays while `engine` does.
REGISTER_OP("TftrtPrepareEngine")
    .Input("file: string")
    .Input("fallback_name: string")  // As an attribute, each name would leave a cached kernel.
    .Input("variables: Tvariables")
    .Output("engine: resource")
    .Output("outcome: string")
    .Attr("Tvariables: list({resource}) >= 0")
    .Attr("rebuild: bool")
    .Attr("fast_calls: {'saved', 'on', 'off'}")
    .Attr("general_only: bool = false")
    .Attr("will_record: bool = false")
    .SetIsStateful()
    .SetShapeFn(shape_inference::UnknownShape);

// Runs such an engine, with no fallback. If `ran` is 0, the other outputs are empty. TensorFlow
// runs an eager op on the caller's thread, and hands a function to another, which costs more than a
// small engine. `engine` is between the lists, since TensorFlow gives an input that follows an
// empty list the memory type of that list.
TFTRT_REGISTER_CALL_OP("TftrtCallEngine")
    .Input("inputs: Tin")
    .Input("engine: resource")
    .Input("host_inputs: Nin * int32")
    .Output("ran: int32")
    .SetShapeFn(shape_inference::UnknownShape);

// Builds a plan from the bytes of a file. Each variable, and each input of each calibration batch,
// comes as raw bytes. `batch_shapes` has the shape of each input in a batch.
REGISTER_OP("TftrtBuildEngine")
    .Input("file: string")
    .Input("variables: string")
    .Input("variable_types: string")
    .Input("batches: string")
    .Output("plan: string")
    .Output("calibration: string")
    .Output("outcome: string")
    .Attr("batch_shapes: list(shape) >= 0")
    .SetIsStateful()
    .SetShapeFn(shape_inference::UnknownShape);

// An engine holds its own weights, so its variables may be on any device.
REGISTER_INPUT_COLOCATION_EXEMPTION("TftrtEngine");
REGISTER_INPUT_COLOCATION_EXEMPTION("TftrtBindSources");
REGISTER_INPUT_COLOCATION_EXEMPTION("TftrtPrepareEngine");

}  // namespace
}  // namespace tensorflow
