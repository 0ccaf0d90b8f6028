// TftrtHostOp: the plugin that runs a node's own TensorFlow kernel. docs/formats.md has its fields.
#include <mutex>

#include "cc/core/open.h"
#include "cc/core/registry.h"
#include "cc/core/serialize.h"
#include "cc/core/shape_rule.h"
#include "cc/engine/purpose.h"
#include "cc/engine/tensorflow/gpu.h"
#include "cc/engine/tensorflow/hosted_kernel.h"
#include "cc/engine/tensorflow/hosting.h"
#include "cc/engine/tensorflow/recording_device.h"
#include "tensorflow/core/framework/common_shape_fns.h"

namespace tftrt::tf {
namespace {

using engine::Purpose;

tftrt::Status PortType(DataType type, DType& result) {
  if (type != DT_FLOAT && type != DT_HALF && type != DT_INT32) {
    return Unsupported("plugins take float32, float16 and int32, not ", DataTypeString(type));
  }
  result = *ToCore(type);
  return Ok();
}

class HostedOp final : public OpenOp {
 public:
  using OpenOp::OpenOp;

  Fields fields() override {
    Fields field;
    field("node", bytes_);
    field("outputs", wanted_, Between{0});
    field("shapes", text_);
    return field;
  }

  tftrt::Status FitsEngine() const override { return Ok(); }
  bool KeepsBatchApart(const Shapes&) const override { return false; }
  size_t Workspace(const Args&) const override { return 0; }

  tftrt::Status Run(Cpu&, const Args& args) const override {
    return Host([&](OpKernelContext* caller) {
      return kernel_->Run(caller, {caller->device()}, args, wanted_);
    });
  }

  tftrt::Status Run(Gpu& gpu, const Args& args) const override {
    if (engine::CurrentPurpose() == Purpose::kTimingTactics) {  // Its data may be anything.
      for (const tftrt::Tensor& out : args.out) TFTRT_TRY(FillOnGpu(gpu, out.data, 0, out.bytes()));
      return Ok();
    }
    return Host([&](OpKernelContext* caller) {
      if (engine::CurrentPurpose() == Purpose::kRecording) return Record(caller, gpu, args);
      return RunAt({caller->device(), caller->op_device_context(), StreamOf(caller)}, caller, gpu,
                   args);
    });
  }

 private:
  tftrt::Status Open() override {
    TFTRT_TRY(ReadHostedNode(bytes_, node_));
    DType type;
    for (size_t i = 0; i < node_->input_types.size(); ++i) {
      if (ConstantInput(node_->node_def, i)) continue;
      TFTRT_TRY(PortType(node_->input_types[i], type));
      TFTRT_TRY(AddInput(Concat("input_", i), type));
    }
    for (int64_t i : wanted_) {
      if (i >= node_->output_types.size()) return Invalid(name(), " has no output ", i);
      TFTRT_TRY(PortType(node_->output_types[i], type));
      TFTRT_TRY(AddOutput(Concat("output_", i), type));
    }
    if (spec().inputs.empty() || wanted_.empty()) {
      return Invalid("a plugin needs an output, and an input that is not constant");
    }
    return ShapeRule::Parse(text_, rule_);
  }

  tftrt::Status InferUnchecked(const Shapes& in, Shapes& out) const override {
    return rule_.Infer(in, out);
  }

  const std::string& name() const { return node_->node_def.op(); }

  // Calls `run` once there is a kernel. An engine, and so its plugins, belong to one device.
  template <class Body>
  tftrt::Status Host(const Body& run) const {
    Hosting* hosting = Hosting::Current();
    if (!hosting) return Unsupported(name(), " is TensorFlow's, so only TftrtEngine can run it");
    std::lock_guard lock(mutex_);
    tftrt::Status status = kernel_ ? Ok() : HostedKernel::Create(node_, hosting->context, kernel_);
    if (status.ok()) status = run(hosting->context);
    if (status.ok()) return status;
    status = {status.code(), Concat(node_->node_def.name(), " (", name(), "): ", status.message())};
    if (status.code() == tftrt::Status::Code::kInvalid) {
      hosting->contradiction = absl::InvalidArgumentError(status.message());
    }
    return status;
  }

  // TensorRT has a stream of its own while it calibrates and while it is recorded.
  tftrt::Status RunAt(const HostedKernel::Place& place, OpKernelContext* caller, Gpu& gpu,
                      const Args& args) const {
    if (place.stream == gpu.stream) return kernel_->Run(caller, place, args, wanted_);
    TFTRT_TRY(Follow(place.stream, gpu.stream));
    const tftrt::Status status = kernel_->Run(caller, place, args, wanted_);
    TFTRT_TRY(Follow(gpu.stream, place.stream));
    return status;
  }

  // A recording runs the engine once before it captures it, and a failure then prevents that.
  tftrt::Status Record(OpKernelContext* caller, Gpu& gpu, const Args& args) const {
    if (kernel_->is_async()) return Unsupported("it cannot be replayed, since it is asynchronous");
    if (!recorder_) {
      engine::Device* device;
      TFTRT_TRY(DeviceOf(caller, device));
      TFTRT_TRY(RecordingDevice::Create(caller, device->memory, recorder_));
    }
    TFTRT_TRY(
        RunAt({recorder_.get(), recorder_->context(), recorder_->stream()}, caller, gpu, args));
    return recorder_->CheckUse();
  }

  std::string bytes_, text_;
  Ints wanted_;
  HostedNode node_;
  ShapeRule rule_;

  mutable std::mutex mutex_;  // Guards the two below. The kernel may hold the recorder's memory.
  mutable std::unique_ptr<RecordingDevice> recorder_;
  mutable std::unique_ptr<HostedKernel> kernel_;
};

const OpSpec& kSpec = OpenOp::Spec<HostedOp>({"TftrtHostOp", 1}, /*has_meaning=*/false);
[[maybe_unused]] const bool kRegistered = RegisterOp(kSpec);

// Runs the serialized plugin with the node's CPU kernel, which checks its rule without a GPU.
REGISTER_OP("TftrtRehearseHostOp")
    .Input("inputs: Tin")
    .Output("outputs: Tout")
    .Attr("Tin: list(type)")
    .Attr("Tout: list(type)")
    .Attr("plugin: string")
    .SetShapeFn(shape_inference::UnknownShape);

class Rehearse final : public OpKernel {
 public:
  explicit Rehearse(OpKernelConstruction* context) : OpKernel(context) {
    std::string bytes, name;
    Values values;
    OP_REQUIRES_OK(context, context->GetAttr("plugin", &bytes));
    OP_REQUIRES_OK(context, ToTf(kSpec, Deserialize(bytes, name, values)));
    OP_REQUIRES_OK(context, ToTf(kSpec, Op::Create(kSpec, std::move(values), op_)));
    OP_REQUIRES_OK(context, context->MatchSignature(TypesOf(op_->spec().inputs),
                                                    TypesOf(op_->spec().outputs)));
  }

  void Compute(OpKernelContext* context) override {
    Args args;
    for (int i = 0; i < context->num_inputs(); ++i) {
      const TfTensor& input = context->input(i);
      tftrt::Tensor tensor{input.data(), *ToCore(input.dtype())};
      for (int64_t size : input.shape().dim_sizes()) tensor.shape.push_back(size);
      args.in.push_back(tensor);
    }
    OP_REQUIRES_OK(context, ToTf(kSpec, DescribeOutputs(*op_, args)));
    for (int i = 0; i < args.out.size(); ++i) {
      const Extents& extents = args.out[i].shape;
      TensorShape shape;
      TfTensor* output;
      OP_REQUIRES_OK(context, TensorShapeUtils::MakeShape(extents.begin(), extents.size(), &shape));
      OP_REQUIRES_OK(context, context->allocate_output(i, shape, &output));
      args.out[i].data = output->data();
    }
    Hosting hosting(context);
    Cpu cpu;
    OP_REQUIRES_OK(context, ToTf(kSpec, op_->Run(cpu, args)));
  }

 private:
  static DataTypeVector TypesOf(const std::vector<Port>& ports) {
    DataTypeVector types;
    for (const Port& port : ports) types.push_back(ToTf(port.type.first));
    return types;
  }

  std::unique_ptr<Op> op_;
};

REGISTER_KERNEL_BUILDER(Name("TftrtRehearseHostOp").Device(DEVICE_CPU), Rehearse);

}  // namespace
}  // namespace tftrt::tf
