// A kernel for TRTEngineOp that replays recorded calls. TF-TRT's own kernel, inside it, builds the
// engine, falls back, and serves every other call.
#include "cc/tensorflow/bridge.h"
#include "cc/tftrt/fast_calls.h"
#include "cc/tftrt/recordings.h"

namespace tftrt::tf {
namespace {

using conversion::Recordings;

class ReplayingEngine final : public AsyncOpKernel {
 public:
  explicit ReplayingEngine(OpKernelConstruction* context)
      : AsyncOpKernel(context), cache_name_(name().substr(name().rfind('/') + 1)) {
    NodeDef plain = def();
    plain.mutable_attr()->erase("_kernel");
    std::shared_ptr<const NodeProperties> properties;
    OP_REQUIRES_OK(context, NodeProperties::CreateFromNodeDef(std::move(plain),
                                                              OpRegistry::Global(), &properties));
    OpKernel* stock = nullptr;
    OP_REQUIRES_OK(context, CreateOpKernel(context->device_type(), context->device(),
                                           context->device()->GetAllocator({}),
                                           context->function_library(), context->resource_manager(),
                                           properties, context->graph_def_version(), &stock));
    stock_.reset(stock);
  }

  void ComputeAsync(OpKernelContext* context, DoneCallback done) override {
    Recordings::Cache* found = nullptr;
    context->resource_manager()->Lookup(container_, cache_name_, &found).IgnoreError();
    if (!found) return stock_->AsAsync()->ComputeAsync(context, done);
    const std::shared_ptr<Recordings::Cache> cache(found, [](auto* held) { held->Unref(); });

    Recordings& recordings = Recordings::Of(*cache, cache_name_, StreamOf(context));
    const Recordings::Key key = Recordings::KeyOf(*context);
    if (recordings.Serve(key, *context)) return done();
    stock_->AsAsync()->ComputeAsync(context, [&recordings, key, done, cache] {
      recordings.Count(key);
      done();
    });
  }

 private:
  const std::string container_{tensorrt::kTfTrtContainerName}, cache_name_;
  std::unique_ptr<OpKernel> stock_;
};

REGISTER_KERNEL_BUILDER(Name("TRTEngineOp").Device(DEVICE_GPU).Label(conversion::kReplayLabel),
                        ReplayingEngine);

}  // namespace
}  // namespace tftrt::tf
