// TftrtTrim cuts a bounded output down to its true size. That size must be on the host, so this
// op is TensorFlow's alone. StridedSlice would do, but it moves int32 data through the host.
#include "cc/tensorflow/bridge.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tftrt::tf {
namespace {

using shape_inference::InferenceContext;

// `y` is the start of `x`'s memory, with the shape of `x` except that `axes` have the `sizes`.
// A negative size raises `error`: that is how a GPU kernel reports bad values.
REGISTER_OP("TftrtTrim")
    .Input("x: T")
    .Input("sizes: Tindex")
    .Output("y: T")
    .Attr("T: {float, half, bfloat16, double, int32, int64, bool}")
    .Attr("Tindex: {int32, int64}")
    .Attr("axes: list(int) = [0]")
    .Attr("error: string = 'TftrtTrim: a size is negative'")
    .SetShapeFn([](InferenceContext* c) {
      std::vector<int64_t> axes;
      TF_RETURN_IF_ERROR(c->GetAttr("axes", &axes));
      shape_inference::ShapeHandle shape = c->input(0);
      for (int64_t axis : axes)
        TF_RETURN_IF_ERROR(c->ReplaceDim(shape, axis, c->UnknownDim(), &shape));
      c->set_output(0, shape);
      return absl::OkStatus();
    });

class Trim final : public OpKernel {
 public:
  explicit Trim(OpKernelConstruction* context)
      : OpKernel(context), on_gpu_(context->device_type() == DeviceType(DEVICE_GPU)) {
    OP_REQUIRES_OK(context, context->GetAttr("axes", &axes_));
    OP_REQUIRES_OK(context, context->GetAttr("error", &error_));
  }

  void Compute(OpKernelContext* context) override { OP_REQUIRES_OK(context, Run(context)); }

 private:
  static absl::Status Check(const tftrt::Status& status) {
    return status.ok() ? absl::OkStatus()
                       : absl::InvalidArgumentError("TftrtTrim: " + status.message());
  }

  absl::Status Run(OpKernelContext* context) const {
    const TfTensor &x = context->input(0), &given = context->input(1);
    if (given.NumElements() != static_cast<int64_t>(axes_.size())) {
      return Check(Invalid(given.NumElements(), " sizes for ", axes_.size(), " axes"));
    }
    const IndexArray sizes(
        {given.data(), given.dtype() == DT_INT64 ? DType::kInt64 : DType::kInt32});
    TensorShape shape = x.shape();
    for (size_t i = 0; i < axes_.size(); ++i) {
      TF_RETURN_IF_ERROR(Check(CheckAxis("axis", axes_[i], x.dims())));
      const int axis = WrapAxis(axes_[i], x.dims());
      if (sizes[i] < 0) return absl::InvalidArgumentError(error_);
      if (sizes[i] > x.dim_size(axis)) {
        return Check(Invalid("size ", sizes[i], " exceeds the bound ", x.dim_size(axis)));
      }
      if (!given.dims() && given.dtype() == DT_INT32 && sizes[i] == INT32_MAX) {
        return Check(Invalid("the count does not fit in int32; pass out_type=tf.int64"));
      }
      shape.set_dim(axis, sizes[i]);
    }

    // Sharing the memory is free, but a small result should not keep a large buffer alive.
    const int64_t size = shape.num_elements();
    if (size > 0 && (x.TotalBytes() <= kSmallBuffer || 4 * size >= x.NumElements())) {
      TfTensor flat, y;
      if (flat.CopyFrom(x, TensorShape({x.NumElements()})) &&
          y.CopyFrom(flat.Slice(0, size), shape)) {
        context->set_output(0, y);
        return absl::OkStatus();
      }
    }
    TfTensor* y;
    TF_RETURN_IF_ERROR(context->allocate_output(0, shape, &y));
    if (on_gpu_) {
      Gpu gpu{StreamOf(context)};
      return Check(CopyOnGpu(gpu, y->data(), x.data(), y->TotalBytes()));
    }
    if (size > 0) memcpy(y->data(), x.data(), y->TotalBytes());
    return absl::OkStatus();
  }

  static constexpr size_t kSmallBuffer = 1 << 20;

  const bool on_gpu_;
  std::vector<int64_t> axes_;
  std::string error_;
};

REGISTER_KERNEL_BUILDER(Name("TftrtTrim").Device(DEVICE_CPU), Trim);
#if TFTRT_WITH_CUDA
REGISTER_KERNEL_BUILDER(Name("TftrtTrim").Device(DEVICE_GPU).HostMemory("sizes"), Trim);
#endif

}  // namespace
}  // namespace tftrt::tf
