// TensorFlow keeps int32 tensors on the host, and engines take them on the device. It moves each
// one on another stream and polls for the end, which costs more than a small engine. These ops
// move all of an engine's on the engine's own stream.
#include "cc/core/stream.h"
#include "cc/tensorflow/bridge.h"
#include "cc/tftrt/fast_calls.h"
#include "tensorflow/core/common_runtime/device/device_event_mgr.h"
#include "tensorflow/core/framework/common_shape_fns.h"

namespace tftrt::tf {
namespace {

using conversion::kToDevice;
using conversion::kToHost;

REGISTER_OP(kToDevice)
    .Input("x: N * int32")
    .Output("y: N * int32")
    .Attr("N: int")
    .SetShapeFn(shape_inference::UnknownShape);
REGISTER_OP(kToHost)
    .Input("x: N * int32")
    .Output("y: N * int32")
    .Attr("N: int")
    .SetShapeFn(shape_inference::UnknownShape);

absl::Status Checked(const tftrt::Status& status) {
  return status.ok() ? absl::OkStatus() : absl::InternalError(status.message());
}

class ToDevice final : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    Gpu gpu{StreamOf(context)};
    for (int i = 0; i < context->num_inputs(); ++i) {
      const TfTensor& x = context->input(i);
      TfTensor* y;
      OP_REQUIRES_OK(context, context->allocate_output(i, x.shape(), &y));
      OP_REQUIRES_OK(context, Checked(CopyOnGpu(gpu, y->data(), x.data(), x.TotalBytes())));
      if (x.TotalBytes() == 0 || IsPageable(x.data())) continue;
      // Pinned memory is read after this returns, so the tensor is held until then.
      context->device()->tensorflow_accelerator_device_info()->event_mgr->ThenExecute(
          context->op_device_context()->stream(), [x] {});
    }
  }
};

class ToHost final : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    AllocatorAttributes pinned;
    pinned.set_on_host(true);
    pinned.set_gpu_compatible(true);
    std::vector<Transfer> transfers;
    for (int i = 0; i < context->num_inputs(); ++i) {
      const TfTensor& x = context->input(i);
      TfTensor* y;
      OP_REQUIRES_OK(context, context->allocate_output(i, x.shape(), &y, pinned));
      transfers.push_back({y->data(), x.data(), x.TotalBytes()});
    }
    const tftrt::Status copied = CopyAll(StreamOf(context), transfers);
    OP_REQUIRES_OK(context, Checked(WaitFor(StreamOf(context))));
    OP_REQUIRES_OK(context, Checked(copied));
  }
};

REGISTER_KERNEL_BUILDER(Name(kToDevice).Device(DEVICE_GPU).HostMemory("x"), ToDevice);
REGISTER_KERNEL_BUILDER(Name(kToHost).Device(DEVICE_GPU).HostMemory("y"), ToHost);

}  // namespace
}  // namespace tftrt::tf
