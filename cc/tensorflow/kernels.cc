// Any definition as TensorFlow kernels for the CPU and the GPU.
#include <mutex>

#include "cc/core/registry.h"
#include "cc/tensorflow/bridge.h"
#include "cc/tensorflow/function_runner.h"
#include "tensorflow/core/util/determinism.h"
#include "tensorflow/core/util/work_sharder.h"

namespace tftrt::tf {
namespace {

class ThreadPoolCpu final : public Cpu {
 public:
  explicit ThreadPoolCpu(OpKernelContext* context)
      : pool_(*context->device()->tensorflow_cpu_worker_threads()) {}

  int threads() const override { return pool_.num_threads; }

  // An exception cannot leave a pool thread, so it is carried to the caller's.
  void ParallelFor(int64_t count, int64_t cost, const Range& body) override {
    std::exception_ptr failure;
    std::once_flag first;
    Shard(pool_.num_threads, pool_.workers, count, cost, [&](int64_t begin, int64_t end) {
      try {
        body(begin, end);
      } catch (...) {
        std::call_once(first, [&] { failure = std::current_exception(); });
      }
    });
    if (failure) std::rethrow_exception(failure);
  }

 private:
  const DeviceBase::CpuWorkerThreads& pool_;
};

// The inputs, and the outputs without their memory.
absl::Status Describe(const Op& op, const OpKernelContext& context, Args& args) {
  for (int i = 0; i < context.num_inputs(); ++i) {
    const TfTensor& input = context.input(i);
    tftrt::Tensor tensor{input.data(), *op.TypeOf(op.spec().inputs[i])};
    for (int d = 0; d < input.dims(); ++d) tensor.shape.push_back(input.dim_size(d));
    args.in.push_back(tensor);
  }
  return ToTf(op.spec(), DescribeOutputs(op, args));
}

class Kernel final : public OpKernel {
 public:
  explicit Kernel(OpKernelConstruction* context)
      : OpKernel(context),
        spec_(*FindOp(type_string())),
        on_gpu_(context->device_type() == DeviceType(DEVICE_GPU)) {
    OP_REQUIRES_OK(context, CreateOp(spec_, def(), op_));
  }

  bool IsExpensive() override { return !on_gpu_; }

  void Compute(OpKernelContext* context) override {
    try {
      OP_REQUIRES_OK(context, Run(context));
    } catch (const std::bad_alloc&) {
      context->SetStatus(absl::ResourceExhaustedError(Concat(spec_.id.name, ": out of memory")));
    } catch (const std::exception& error) {
      context->SetStatus(ToTf(spec_, Internal(error.what())));
    }
  }

 private:
  absl::Status Run(OpKernelContext* context) const {
    Args args;
    args.deterministic = OpDeterminismRequired();
    TF_RETURN_IF_ERROR(Describe(*op_, *context, args));

    for (int i = 0; i < args.out.size(); ++i) {
      const Extents& extents = args.out[i].shape;
      TensorShape shape;
      TF_RETURN_IF_ERROR(TensorShapeUtils::MakeShape(extents.begin(), extents.size(), &shape));
      // The spec in the registry is linear for an open op, whose kernel never works in place.
      TfTensor* output;
      TF_RETURN_IF_ERROR(i == 0 && spec_.layout == Layout::kElementwise
                             ? context->forward_input_or_allocate_output({0}, 0, shape, &output)
                             : context->allocate_output(i, shape, &output));
      args.out[i].data = output->data();
    }

    if (!on_gpu_) {
      ThreadPoolCpu cpu(context);
      return ToTf(spec_, op_->Run(cpu, args));
    }
    TfTensor workspace;
    if (const int64_t bytes = op_->Workspace(args)) {
      TF_RETURN_IF_ERROR(context->allocate_temp(DT_UINT8, TensorShape({bytes}), &workspace));
    }
    Gpu gpu{StreamOf(context), Arena(workspace.data())};
    return ToTf(spec_, op_->Run(gpu, args));
  }

  const OpSpec& spec_;
  const bool on_gpu_;
  std::unique_ptr<Op> op_;
};

// Calls a node's function, whose results must have the shapes that the graph was promised.
class MeaningKernel final : public AsyncOpKernel {
 public:
  explicit MeaningKernel(OpKernelConstruction* context) : AsyncOpKernel(context) {
    NameAttrList function;
    OP_REQUIRES_OK(context, CreateOp(*FindOp(type_string()), def(), op_));
    OP_REQUIRES_OK(context, context->GetAttr(kMeaning, &function));
    meaning_ = std::make_unique<FunctionRunner>(std::move(function));
  }

  void ComputeAsync(OpKernelContext* context, DoneCallback done) override {
    Args args;
    OP_REQUIRES_OK_ASYNC(context, Describe(*op_, *context, args), done);
    FunctionRunner::Tensors inputs;
    for (int i = 0; i < context->num_inputs(); ++i) inputs.push_back(context->input(i));
    meaning_->Run(context, inputs, [this, context, args, done](const auto& status, auto& results) {
      OP_REQUIRES_OK_ASYNC(context, status, done);
      OP_REQUIRES_OK_ASYNC(context, ToTf(op_->spec(), CheckResults(args, results)), done);
      for (size_t i = 0; i < results.size(); ++i) context->set_output(i, results[i]);
      done();
    });
  }

 private:
  static tftrt::Status CheckResults(const Args& args, const FunctionRunner::Tensors& results) {
    if (results.size() != args.out.size()) return Invalid("its function has other outputs");
    for (int i = 0; i < args.out.size(); ++i) {
      const tftrt::Tensor& wanted = args.out[i];
      const auto shape = results[i].shape().dim_sizes();
      if (results[i].dtype() != ToTf(wanted.dtype) ||
          !std::equal(shape.begin(), shape.end(), wanted.shape.begin(), wanted.shape.end())) {
        return Invalid("its function gave output ", i, " as ", DataTypeString(results[i].dtype()),
                       results[i].shape().DebugString(), ", and its shape rule says ",
                       DataTypeString(ToTf(wanted.dtype)), wanted.shape);
      }
    }
    return Ok();
  }

  std::unique_ptr<Op> op_;
  std::unique_ptr<FunctionRunner> meaning_;
};

template <class Chosen>
void Register(const OpSpec& spec, const char* device) {
  kernel_factory::OpKernelRegistrar(
      KernelDefBuilder(spec.id.name).Device(device).Build(), spec.id.name,
      [](OpKernelConstruction* context) -> OpKernel* { return new Chosen(context); });
}

void RegisterKernels(const OpSpec& spec) {
  if (!HasNodes(spec)) return;
  (spec.has_meaning ? Register<MeaningKernel> : Register<Kernel>)(spec, DEVICE_CPU);
  if (spec.has_gpu_kernel) Register<Kernel>(spec, DEVICE_GPU);
}

[[maybe_unused]] const bool kRegistered = (ForEveryOp(RegisterKernels), true);

}  // namespace
}  // namespace tftrt::tf
