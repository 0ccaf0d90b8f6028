// TftrtEngine on a GPU.
#include "cc/core/log.h"
#include "cc/engine/builder.h"
#include "cc/engine/tensorflow/engine_kernel.h"
#include "cc/engine/tensorflow/gpu.h"
#include "cc/engine/tensorflow/hosting.h"
#include "cc/tensorflow/bridge.h"
#include "cc/tensorflow/placement.h"
#include "cc/tensorflow/trim.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/util/determinism.h"
#include "tensorflow/core/util/env_var.h"

namespace tftrt::tf {
namespace {

constexpr char kAllowFallback[] = "TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION";

// Gives the padded outputs their true shapes, and takes the counts out of `results`.
tftrt::Status TrimOutputs(OpKernelContext* context, const engine::Recipe& recipe,
                          std::vector<TfTensor>& results) {
  std::vector<int32_t> counts;
  for (size_t i = results.size() - recipe.counts; i < results.size(); ++i) {
    if (results[i].NumElements() != 1) return Invalid("a count in its plan is not one number");
    counts.push_back(results[i].flat<int32_t>()(0));
  }
  results.resize(results.size() - recipe.counts);
  const auto beyond = [] {
    return Unsupported("the data of this call gives a size that it was not built for");
  };
  for (size_t i = 0; i < results.size(); ++i) {
    const engine::Port& port = recipe.outputs[i];
    if (port.check != engine::kNoCount && counts[port.check] < 0) return beyond();
    if (port.counts.empty()) continue;
    TensorShape shape = results[i].shape();
    if (shape.dims() != static_cast<int>(port.counts.size())) {
      return Invalid("its counts do not suit its output ", port.name);
    }
    for (int axis = 0; axis < shape.dims(); ++axis) {
      if (port.counts[axis] == engine::kNoCount) continue;
      const int32_t length = counts[port.counts[axis]];
      if (length < 0 || length > shape.dim_size(axis)) return beyond();
      shape.set_dim(axis, length);
    }
    TFTRT_TRY(TakeStart(context, results[i], shape, port.type == DType::kInt32, results[i]));
  }
  return Ok();
}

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
    std::vector<engine::Argument> arguments(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const TfTensor& input = context->input(inputs_[i]);
      arguments[i].type = *ToCore(input.dtype());
      arguments[i].data = input.data();
      for (int d = 0; d < input.dims(); ++d) arguments[i].shape.push_back(input.dim_size(d));
    }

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
    if (engine->recipe().name != engine_name_) return OfAnother();

    const Caller& caller = shared->caller();
    const bool may_replay = caller.fast_calls.value_or(fast_calls_);
    engine::Engine* exact =
        caller.general_only ? nullptr : shared->loader().SpecializedFor(arguments);
    if (exact && RunIn(*exact, context, arguments, may_replay).ok()) {
      EngineCalls::Of(exact->recipe().name)->Ran();
      return Ok();
    }
    TFTRT_TRY(RunIn(*engine, context, arguments, may_replay));
    calls_->Ran();
    return Ok();
  }

  static tftrt::Status OfAnother() { return Invalid("its file is that of another engine"); }

  tftrt::Status RunIn(engine::Engine& engine, OpKernelContext* context,
                      const std::vector<engine::Argument>& arguments, bool may_replay) {
    const engine::Recipe& recipe = engine.recipe();
    if (recipe.outputs.size() != outputs_.size() + recipe.counts) {
      return OfAnother();
    }
    // They are set only at the end, for the fallback's sake.
    std::vector<TfTensor> results(recipe.outputs.size());
    auto make_output = [&](int i, DType type, const Extents& extents, void*& data) {
      const bool is_count = static_cast<size_t>(i) >= outputs_.size();
      if (!is_count && ToTf(type) != output_type(outputs_[i])) return OfAnother();
      AllocatorAttributes where;
      where.set_on_host(type == DType::kInt32);
      TensorShape shape;
      if (!TensorShapeUtils::MakeShape(extents.begin(), extents.size(), &shape).ok() ||
          !context->allocate_temp(ToTf(type), shape, &results[i], where).ok()) {
        return Unsupported("there is no room for its outputs");
      }
      data = results[i].data();
      return Ok();
    };
    TFTRT_TRY(engine.Run(arguments, make_output, may_replay, OpDeterminismRequired()));
    if (recipe.counts > 0) TFTRT_TRY(TrimOutputs(context, recipe, results));
    for (size_t i = 0; i < results.size(); ++i)
      context->set_output(outputs_[i], std::move(results[i]));
    return Ok();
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
    for (const Node* node : (*options.graph)->op_nodes()) {
      const std::string& op = node->type_string();
      if ((op == "TftrtEngine" || op == "TftrtBoundEngine") && DeviceTypeOf(node) == DEVICE_GPU) {
        AdoptArguments(**options.graph, node);
      }
    }
    return absl::OkStatus();
  }
};

// After placement and grappler, and before partitioning.
REGISTER_OPTIMIZATION(OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 90, AdoptArgumentsPass);

}  // namespace
}  // namespace tftrt::tf
