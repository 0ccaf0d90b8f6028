// Any definition as TensorFlow kernels for the CPU and the GPU.
#include <mutex>

#include "cc/core/registry.h"
#include "cc/tensorflow/bridge.h"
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

class Kernel final : public OpKernel {
 public:
  explicit Kernel(OpKernelConstruction* context)
      : OpKernel(context),
        spec_(*FindOp(type_string())),
        on_gpu_(context->device_type() == DeviceType(DEVICE_GPU)) {
    OP_REQUIRES_OK(context, ToTf(spec_, Op::Create(spec_, ValuesOf(spec_, def()), op_)));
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
    for (int i = 0; i < context->num_inputs(); ++i) {
      const TfTensor& input = context->input(i);
      tftrt::Tensor tensor{input.data(), *op_->TypeOf(spec_.inputs[i])};
      for (int d = 0; d < input.dims(); ++d) tensor.shape.push_back(input.dim_size(d));
      args.in.push_back(tensor);
    }
    TF_RETURN_IF_ERROR(ToTf(spec_, DescribeOutputs(*op_, args)));

    for (int i = 0; i < args.out.size(); ++i) {
      const Extents& extents = args.out[i].shape;
      TensorShape shape;
      TF_RETURN_IF_ERROR(TensorShapeUtils::MakeShape(extents.begin(), extents.size(), &shape));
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

void RegisterKernels(const OpSpec& spec) {
  auto add = [&](const char* device) {
    kernel_factory::OpKernelRegistrar(
        KernelDefBuilder(spec.id.name).Device(device).Build(), spec.id.name,
        [](OpKernelConstruction* context) -> OpKernel* { return new Kernel(context); });
  };
  add(DEVICE_CPU);
  if (spec.has_gpu_kernel) add(DEVICE_GPU);
}

[[maybe_unused]] const bool kRegistered = (ForEveryOp(RegisterKernels), true);

}  // namespace
}  // namespace tftrt::tf
