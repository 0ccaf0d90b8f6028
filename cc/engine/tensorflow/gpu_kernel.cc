// TftrtEngine on a GPU.
#include "cc/core/log.h"
#include "cc/engine/builder.h"
#include "cc/engine/tensorflow/engine_kernel.h"
#include "cc/engine/tensorflow/gpu_call.h"
#include "cc/engine/tensorflow/hosting.h"
#include "cc/tensorflow/bridge.h"
#include "cc/tensorflow/placement.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/util/env_var.h"

namespace tftrt::tf {
namespace {

constexpr char kAllowFallback[] = "TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION";

class GpuKernel final : public EngineKernel {
 public:
  explicit GpuKernel(OpKernelConstruction* context) : EngineKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("fast_calls", &fast_calls_));
    OP_REQUIRES_OK(context, context->GetAttr("allow_build", &allow_build_));
  }

  void ComputeAsync(OpKernelContext* context, DoneCallback done) override {
    Hosting hosting(context);
    const tftrt::Status status = Run(context);
    if (status.ok()) return done();
    OP_REQUIRES_OK_ASYNC(context, hosting.contradiction, done);
    const bool is_new = calls_->FellBack(status.message());
    bool allowed;
    OP_REQUIRES_OK_ASYNC(context, ReadBoolFromEnvVar(kAllowFallback, true, &allowed), done);
    OP_REQUIRES_ASYNC(
        context, allowed,
        absl::AbortedError(Concat(engine_name_, " cannot run in TensorRT, and ", kAllowFallback,
                                  " forbids its fallback: ", status.message())),
        done);
    if (is_new) LogError(engine_name_, Unsupported("running in TensorFlow: ", status.message()));
    RunFallback(context, std::move(done));
  }

 private:
  tftrt::Status Run(OpKernelContext* context) {
    const std::vector<engine::Argument> arguments = ArgumentsOf(*context, ports_);
    std::shared_ptr<const SharedEngine> shared;
    std::shared_ptr<void> builder;
    {
      std::lock_guard lock(mutex_);
      if (!shared_ || (!is_bound_ && !shared_->Matches(SourcesOf(*context)))) {
        TFTRT_TRY(SharedEngine::Of(context, SourcesOf(*context), {fallback_name_}, shared_));
      }
      shared = shared_;
      builder = std::move(builder_);
    }
    engine::Engine* engine = shared->loader().engine();
    if (!engine) {
      const auto building = allow_build_ ? engine::Building::kIfNeeded : engine::Building::kNever;
      const engine::Outcome outcome =
          shared->Load(context, SourcesOf(*context), building, &arguments);
      if (!(engine = outcome.engine)) return Unsupported(outcome.error);
    }
    if (engine->recipe().name != engine_name_) return engine::OfAnother();
    return CallEngine(context, *shared, arguments, ports_, fast_calls_);
  }

  bool fast_calls_ = false, allow_build_ = false;
  std::mutex mutex_;  // Guards the two below.
  std::shared_ptr<const SharedEngine> shared_;
  // Until the first call, so that the engines of a graph start one builder between them.
  std::shared_ptr<void> builder_ = engine::HoldBuilder();
};

REGISTER_KERNEL_BUILDER(Name("TftrtEngine")
                            .Device(DEVICE_GPU)
                            .HostMemory("file")
                            .HostMemory("host_inputs")
                            .HostMemory("variables")
                            .HostMemory("host_outputs"),
                        GpuKernel);

REGISTER_KERNEL_BUILDER(Name("TftrtBoundEngine")
                            .Device(DEVICE_GPU)
                            .HostMemory("host_inputs")
                            .HostMemory("host_outputs"),
                        GpuKernel);

class AdoptArgumentsPass final : public GraphOptimizationPass {
 public:
  absl::Status Run(const GraphOptimizationPassOptions& options) override {
    if (!options.graph || !*options.graph) return absl::OkStatus();
    std::vector<const Node*> engines;
    for (const Node* node : (*options.graph)->op_nodes()) {
      const std::string& op = node->type_string();
      const bool is_engine =
          op == "TftrtEngine" || op == "TftrtBoundEngine" || op == "TftrtCallEngine";
      if (is_engine && DeviceTypeOf(node) == DEVICE_GPU) engines.push_back(node);
    }
    for (const Node* engine : engines) {
      AdoptArguments(**options.graph, engine);
      TF_RETURN_IF_ERROR(AdoptHandles(**options.graph, engine));
    }
    return absl::OkStatus();
  }
};

// After placement and grappler, and before partitioning.
REGISTER_OPTIMIZATION(OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 90, AdoptArgumentsPass);

}  // namespace
}  // namespace tftrt::tf
