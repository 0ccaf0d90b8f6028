// TftrtCallEngine. Its kernel holds nothing of a model, since TensorFlow caches it for good.
#include "cc/engine/tensorflow/gpu_call.h"
#include "cc/engine/tensorflow/hosting.h"
#include "cc/engine/tensorflow/keeper.h"
#include "cc/tensorflow/bridge.h"

namespace tftrt::tf {
namespace {

class EagerKernel final : public OpKernel {
 public:
  explicit EagerKernel(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("fast_calls", &fast_calls_));
    OP_REQUIRES_OK(context, Ports::Of(*context, ports_));
    int end;
    OP_REQUIRES_OK(context, InputRange("engine", &engine_, &end));
  }

  void Compute(OpKernelContext* context) override {
    TfTensor* ran;
    OP_REQUIRES_OK(context, context->allocate_output(num_outputs() - 1, TensorShape(), &ran));
    if ((ran->scalar<int32_t>()() = Run(context))) return;
    for (int index : ports_.outputs) {
      TfTensor* empty;
      OP_REQUIRES_OK(context, context->allocate_output(index, TensorShape({0}), &empty));
    }
  }

 private:
  bool Run(OpKernelContext* context) const {
    const auto* shared = KeptBy<const SharedEngine>(context->input(engine_));
    if (!shared || !shared->loader().engine()) return false;
    Hosting hosting(context);
    return CallEngine(context, *shared, ArgumentsOf(*context, ports_), ports_, fast_calls_).ok();
  }

  bool fast_calls_ = false;
  Ports ports_;
  int engine_ = 0;
};

REGISTER_KERNEL_BUILDER(Name("TftrtCallEngine")
                            .Device(DEVICE_GPU)
                            .HostMemory("engine")
                            .HostMemory("host_inputs")
                            .HostMemory("host_outputs")
                            .HostMemory("ran"),
                        EagerKernel);

}  // namespace
}  // namespace tftrt::tf
