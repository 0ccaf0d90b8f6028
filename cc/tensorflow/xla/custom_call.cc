// Any definition as an XLA custom call, so that the ops work under jit_compile=True. Keras 3
// turns that on by itself on a GPU.
#include <mutex>

#include "cc/core/call.h"
#include "cc/core/registry.h"
#include "cc/tensorflow/bridge.h"
#include "tensorflow/compiler/tf2xla/shape_util.h"
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow/core/util/determinism.h"
#include "xla/service/custom_call_status_internal.h"
#include "xla/service/custom_call_target_registry.h"

namespace tftrt::tf {
namespace {

constexpr char kTarget[] = "tftrt_ops_call";

// XLA passes the encoded call each time. Decoded ones are kept, as its executables are.
template <class Body>
void WithCall(const char* bytes, size_t size, XlaCustomCallStatus* result, Body&& body) {
  static std::mutex mutex;
  static auto* calls = new std::map<std::string, Call, std::less<>>;
  tftrt::Status status;
  std::unique_lock lock(mutex);
  auto found = calls->find(std::string_view(bytes, size));
  if (found == calls->end()) {
    Call call;
    status = Call::Decode({bytes, size}, call);
    if (status.ok()) found = calls->emplace(std::string(bytes, size), std::move(call)).first;
  }
  lock.unlock();
  if (status.ok()) status = body(found->second);
  if (!status.ok()) result->message = status.message();  // TensorFlow does not export the setter.
}

void RunOnCpu(void* outputs, void** inputs, const char* bytes, size_t size,
              XlaCustomCallStatus* result) {
  WithCall(bytes, size, result, [&](const Call& call) {
    Cpu cpu;
    return call.Run(cpu, inputs, static_cast<void**>(outputs));
  });
}

// The buffers are the inputs, the outputs and the workspace.
void RunOnGpu(void* stream, void** buffers, const char* bytes, size_t size,
              XlaCustomCallStatus* result) {
  WithCall(bytes, size, result, [&](const Call& call) {
    void** outputs = buffers + call.args().in.size();
    Gpu gpu{stream, Arena(outputs[call.args().out.size()])};
    return call.Run(gpu, buffers, outputs);
  });
}

XLA_REGISTER_CUSTOM_CALL_TARGET_WITH_SYM(kTarget, RunOnCpu, "Host");
XLA_REGISTER_CUSTOM_CALL_TARGET_WITH_SYM(kTarget, RunOnGpu, "CUDA");

absl::Status RowMajor(DataType type, const Extents& extents, std::vector<xla::Shape>& shapes) {
  TensorShape shape;
  TF_RETURN_IF_ERROR(TensorShapeUtils::MakeShape(extents.begin(), extents.size(), &shape));
  return TensorShapeToXLAShape(type, shape, &shapes.emplace_back());
}

class CustomCall final : public XlaOpKernel {
 public:
  explicit CustomCall(OpKernelConstruction* context)
      : XlaOpKernel(context),
        spec_(*FindOp(type_string())),
        on_gpu_(context->device_type() == DeviceType(DEVICE_GPU_XLA_JIT)) {
    OP_REQUIRES_OK(context, CreateOp(spec_, def(), op_));
  }

  void Compile(XlaOpKernelContext* context) override { OP_REQUIRES_OK(context, Emit(context)); }

 private:
  absl::Status Emit(XlaOpKernelContext* context) const {
    Args args;
    args.deterministic = OpDeterminismRequired();
    std::vector<xla::XlaOp> operands;
    std::vector<xla::Shape> in, out;
    for (int i = 0; i < context->num_inputs(); ++i) {
      TF_ASSIGN_OR_RETURN(const xla::Shape given, context->InputXlaShape(i));
      if (!given.is_static()) {
        return ToTf(spec_, Unsupported("under XLA, the size of ", op_->spec().inputs[i].name,
                                       " cannot depend on data. Pass size= to the op that makes ",
                                       "it, or use jit_compile=False"));
      }
      tftrt::Tensor tensor{nullptr, *op_->TypeOf(op_->spec().inputs[i])};
      for (int64_t extent : given.dimensions()) tensor.shape.push_back(extent);
      args.in.push_back(tensor);
      operands.push_back(context->Input(i));
      TF_RETURN_IF_ERROR(RowMajor(ToTf(tensor.dtype), tensor.shape, in));
    }
    TF_RETURN_IF_ERROR(ToTf(spec_, DescribeOutputs(*op_, args)));
    for (const tftrt::Tensor& tensor : args.out) {
      TF_RETURN_IF_ERROR(RowMajor(ToTf(tensor.dtype), tensor.shape, out));
    }
    TF_RETURN_IF_ERROR(RowMajor(DT_UINT8, {on_gpu_ ? int64_t(op_->Workspace(args)) : 0}, out));

    const xla::XlaOp results = xla::CustomCallWithLayout(
        context->builder(), kTarget, operands, xla::ShapeUtil::MakeTupleShape(out), in,
        Call::Encode(*op_, args), /*has_side_effect=*/false, {}, nullptr, xla::SCHEDULE_NONE,
        xla::API_VERSION_STATUS_RETURNING_UNIFIED);
    for (int i = 0; i < args.out.size(); ++i)
      context->SetOutput(i, xla::GetTupleElement(results, i));
    return absl::OkStatus();
  }

  const OpSpec& spec_;
  const bool on_gpu_;
  std::unique_ptr<Op> op_;
};

// Compiles a node's function in its place.
class InlineMeaning final : public XlaOpKernel {
 public:
  explicit InlineMeaning(OpKernelConstruction* context) : XlaOpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr(kMeaning, &function_));
  }

  void Compile(XlaOpKernelContext* context) override { OP_REQUIRES_OK(context, Emit(context)); }

 private:
  absl::Status Emit(XlaOpKernelContext* context) const {
    std::vector<XlaCompiler::Argument> arguments(context->num_inputs());
    std::vector<xla::XlaOp> operands;
    for (int i = 0; i < context->num_inputs(); ++i) {
      arguments[i].kind = XlaCompiler::Argument::kParameter;
      arguments[i].type = context->input_type(i);
      TF_ASSIGN_OR_RETURN(arguments[i].shape, context->InputXlaShape(i));
      operands.push_back(context->Input(i));
    }
    XlaCompiler::CompileOptions options;
    options.is_entry_computation = false;
    XlaCompiler::CompilationResult body;
    TF_RETURN_IF_ERROR(context->compiler()->CompileFunction(options, function_, arguments, &body));
    const xla::XlaOp results = xla::Call(context->builder(), *body.computation, operands);
    for (int i = 0; i < context->num_outputs(); ++i) {
      context->SetOutput(i, xla::GetTupleElement(results, i));
    }
    return absl::OkStatus();
  }

  NameAttrList function_;
};

class RefuseTrim final : public XlaOpKernel {
 public:
  using XlaOpKernel::XlaOpKernel;

  void Compile(XlaOpKernelContext* context) override {
    context->CtxFailure(absl::InvalidArgumentError(
        "tftrt_ops: XLA needs static sizes. Pass size= to nonzero, unique and "
        "dynamic_strided_slice, or use jit_compile=False"));
  }
};

// REGISTER_XLA_OP takes effect only before XLA's first compilation. This works at any time.
template <class Kernel>
void RegisterForXla(const char* op, const char* device) {
  kernel_factory::OpKernelRegistrar(
      KernelDefBuilder(op).Device(device).Build(), op,
      [](OpKernelConstruction* context) -> OpKernel* { return new Kernel(context); });
}

[[maybe_unused]] const bool kRegistered = [] {
  RegisterForXla<RefuseTrim>("TftrtTrim", DEVICE_CPU_XLA_JIT);
  RegisterForXla<RefuseTrim>("TftrtTrim", DEVICE_GPU_XLA_JIT);
  ForEveryOp([](const OpSpec& spec) {
    if (!HasNodes(spec)) return;
    (spec.has_meaning ? RegisterForXla<InlineMeaning>
                      : RegisterForXla<CustomCall>)(spec.id.name, DEVICE_CPU_XLA_JIT);
    if (spec.has_gpu_kernel) RegisterForXla<CustomCall>(spec.id.name, DEVICE_GPU_XLA_JIT);
  });
  return true;
}();

}  // namespace
}  // namespace tftrt::tf
