// TftrtTrim cuts a bounded output down to its true size. That size must be on the host, so this
// op is TensorFlow's alone. StridedSlice would do, but it moves int32 data through the host.
#include "cc/tensorflow/trim.h"

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tftrt::tf {

tftrt::Status TakeStart(OpKernelContext* context, const TfTensor& x, const TensorShape& shape,
                        bool on_host, TfTensor& y) {
  // Sharing the memory is free, but a small result should not keep a large buffer alive.
  constexpr size_t kSmallBuffer = 1 << 20;
  const int64_t size = shape.num_elements();
  TfTensor flat, start;
  const bool shares = size > 0 && (x.TotalBytes() <= kSmallBuffer || 4 * size >= x.NumElements()) &&
                      flat.CopyFrom(x, TensorShape({x.NumElements()})) &&
                      start.CopyFrom(flat.Slice(0, size), shape);
  if (!shares) {
    AllocatorAttributes where;
    where.set_on_host(on_host);
    if (!context->allocate_temp(x.dtype(), shape, &start, where).ok()) {
      return Unsupported("there is no room for its result");
    }
    if (!on_host) {
      Gpu gpu{StreamOf(context)};
      TFTRT_TRY(CopyOnGpu(gpu, start.data(), x.data(), start.TotalBytes()));
    } else if (size > 0) {
      memcpy(start.data(), x.data(), start.TotalBytes());
    }
  }
  y = std::move(start);
  return Ok();
}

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
    TfTensor y;
    TF_RETURN_IF_ERROR(Check(TakeStart(context, x, shape, !on_gpu_, y)));
    context->set_output(0, std::move(y));
    return absl::OkStatus();
  }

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
