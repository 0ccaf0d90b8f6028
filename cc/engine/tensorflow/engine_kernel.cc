#include "cc/engine/tensorflow/engine_kernel.h"

#include "cc/core/status.h"

namespace tftrt::tf {
namespace {

using namespace ::tensorflow;

class OnCpu final : public EngineKernel {
 public:
  using EngineKernel::EngineKernel;

  void ComputeAsync(OpKernelContext* context, DoneCallback done) override {
    calls_->FellBack("it was placed on the CPU");
    RunFallback(context, std::move(done));
  }
};

REGISTER_KERNEL_BUILDER(Name("TftrtEngine").Device(DEVICE_CPU), OnCpu);
REGISTER_KERNEL_BUILDER(Name("TftrtBoundEngine").Device(DEVICE_CPU), OnCpu);

}  // namespace

EngineKernel::EngineKernel(OpKernelConstruction* context) : AsyncOpKernel(context) {
  std::vector<DataType> variables;
  NameAttrList function;
  std::string binding;
  if ((is_bound_ = TryGetNodeAttr(def(), "binding", &binding))) {
    OP_REQUIRES(context, bound_ = FindBound(binding),
                absl::FailedPreconditionError("this engine's model is no longer loaded"));
  } else {
    OP_REQUIRES_OK(context, context->GetAttr("Tvariables", &variables));
  }
  OP_REQUIRES_OK(context, context->GetAttr("fallback", &function));
  OP_REQUIRES_OK(context, context->GetAttr("engine_name", &engine_name_));
  first_variable_ = num_inputs() - variables.size();
  OP_REQUIRES_OK(context, Ports::Of(*context, ports_));
  calls_ = EngineCalls::Of(engine_name_);
  fallback_name_ = function.name();
  fallback_ = std::make_unique<FunctionRunner>(std::move(function));
}

void EngineKernel::RunFallback(OpKernelContext* context, DoneCallback done) {
  FunctionRunner::Tensors arguments;
  for (int index : ports_.inputs) arguments.push_back(context->input(index));
  const Sources sources = SourcesOf(*context);
  for (size_t i = 1; i < sources.size(); ++i) arguments.push_back(*sources[i]);
  fallback_->Run(context, arguments, [this, context, done](const auto& status, auto& results) {
    OP_REQUIRES_OK_ASYNC(context, status, done);
    const std::vector<int>& outputs = ports_.outputs;
    auto suits = [&](const Tensor& result, int i) { return result.dtype() == output_type(i); };
    OP_REQUIRES_ASYNC(
        context, std::equal(results.begin(), results.end(), outputs.begin(), outputs.end(), suits),
        absl::InvalidArgumentError(Concat(engine_name_, ": its fallback has other outputs")), done);
    for (size_t i = 0; i < results.size(); ++i) context->set_output(outputs[i], results[i]);
    done();
  });
}

}  // namespace tftrt::tf
