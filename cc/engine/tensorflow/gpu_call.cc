#include "cc/engine/tensorflow/gpu_call.h"

#include "cc/tensorflow/bridge.h"
#include "cc/tensorflow/engine_calls.h"
#include "cc/tensorflow/trim.h"
#include "tensorflow/core/util/determinism.h"

namespace tftrt::tf {
namespace {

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

tftrt::Status RunIn(engine::Engine& engine, OpKernelContext* context,
                    const std::vector<engine::Argument>& arguments, const std::vector<int>& outputs,
                    bool may_replay) {
  const engine::Recipe& recipe = engine.recipe();
  if (recipe.outputs.size() != outputs.size() + recipe.counts) return engine::OfAnother();
  // They are set only at the end, for the fallback's sake.
  std::vector<TfTensor> results(recipe.outputs.size());
  auto make_output = [&](int i, DType type, const Extents& extents, void*& data) {
    const bool is_count = static_cast<size_t>(i) >= outputs.size();
    if (!is_count && ToTf(type) != context->expected_output_dtype(outputs[i])) {
      return engine::OfAnother();
    }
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
    context->set_output(outputs[i], std::move(results[i]));
  EngineCalls::Of(recipe.name)->Ran();
  return Ok();
}

}  // namespace

std::vector<engine::Argument> ArgumentsOf(const OpKernelContext& context, const Ports& ports) {
  std::vector<engine::Argument> arguments(ports.inputs.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const TfTensor& input = context.input(ports.inputs[i]);
    arguments[i].type = *ToCore(input.dtype());
    arguments[i].data = input.data();
    for (int d = 0; d < input.dims(); ++d) arguments[i].shape.push_back(input.dim_size(d));
  }
  return arguments;
}

tftrt::Status CallEngine(OpKernelContext* context, const SharedEngine& shared,
                         const std::vector<engine::Argument>& arguments, const Ports& ports,
                         bool fast_calls) {
  const Caller& caller = shared.caller();
  const bool may_replay = caller.fast_calls.value_or(fast_calls);
  engine::Engine* exact = caller.general_only ? nullptr : shared.loader().SpecializedFor(arguments);
  if (exact && RunIn(*exact, context, arguments, ports.outputs, may_replay).ok()) return Ok();
  return RunIn(*shared.loader().engine(), context, arguments, ports.outputs, may_replay);
}

}  // namespace tftrt::tf
