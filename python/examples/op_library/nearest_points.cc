// An op as TensorFlow's guide writes one. It knows nothing of TensorRT or of tftrt_ops.
#include "nearest_points.h"

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "xla/stream_executor/stream.h"

namespace tensorflow {

// Like many ops, it has no shape function.
REGISTER_OP("NearestPoints")
    .Input("points: float")
    .Input("queries: float")
    .Input("radius: float")
    .Output("indices: int32")
    .Output("distances: float")
    .Attr("k: int >= 1");

template <bool kOnGpu>
class NearestPointsOp : public OpKernel {
 public:
  explicit NearestPointsOp(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("k", &k_));
  }

  void Compute(OpKernelContext* context) override {
    const Tensor &points = context->input(0), &queries = context->input(1),
                 &radius = context->input(2);
    OP_REQUIRES(context,
                points.dims() == 3 && queries.dims() == 3 &&
                    points.dim_size(0) == queries.dim_size(0) &&
                    points.dim_size(2) == queries.dim_size(2),
                absl::InvalidArgumentError("points and queries must be [b, n, c] and [b, m, c]"));
    OP_REQUIRES(context, radius.dims() == 0 && radius.scalar<float>()() > 0,
                absl::InvalidArgumentError("radius must be one positive number"));

    NearestPoints problem{points.dim_size(0),
                          points.dim_size(1),
                          queries.dim_size(1),
                          points.dim_size(2),
                          k_,
                          radius.scalar<float>()(),
                          points.flat<float>().data(),
                          queries.flat<float>().data()};
    const TensorShape shape({problem.batch, problem.queries, k_});
    Tensor table, *indices, *distances;
    OP_REQUIRES_OK(context, context->allocate_temp(DT_FLOAT, {problem.pairs()}, &table));
    OP_REQUIRES_OK(context, context->allocate_output(0, shape, &indices));
    OP_REQUIRES_OK(context, context->allocate_output(1, shape, &distances));
    problem.table = table.flat<float>().data();
    problem.indices = indices->flat<int32_t>().data();
    problem.distances = distances->flat<float>().data();

    if constexpr (kOnGpu) {
      void* stream = context->op_device_context()->stream()->platform_specific_handle().stream;
      const char* error = Launch(problem, stream);
      OP_REQUIRES(context, !error, absl::InternalError(error));
    } else {
      for (int64_t pair = 0; pair < problem.pairs(); ++pair) problem.Measure(pair);
      for (int64_t row = 0; row < problem.rows(); ++row) problem.Select(row);
    }
  }

 private:
  int64_t k_;
};

REGISTER_KERNEL_BUILDER(Name("NearestPoints").Device(DEVICE_CPU), NearestPointsOp<false>);
REGISTER_KERNEL_BUILDER(Name("NearestPoints").Device(DEVICE_GPU).HostMemory("radius"),
                        NearestPointsOp<true>);

}  // namespace tensorflow
