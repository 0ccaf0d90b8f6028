#include "cc/engine/loader.h"

#include "cc/core/log.h"
#include "cc/core/serialize.h"
#include "cc/engine/builder.h"
#include "cc/tensorrt/library.h"

namespace tftrt::engine {
namespace {

constexpr int kFirstWithTf32 = 80;

std::string Release(int64_t version) {
  return Concat(version / 1000, ".", version / 100 % 10, ".", version % 100);
}

// Whether it could be one of TensorRT's shape tensors.
bool MayHoldShape(const Argument& argument) {
  return (argument.type == DType::kInt32 || argument.type == DType::kInt64) &&
         Volume(argument.shape) <= kMostShapeValues;
}

// Completes the ranges with what the call has, if there is one.
Status FillRanges(Device& device, const std::vector<Argument>* arguments, Recipe& recipe) {
  if (!arguments) {
    auto known = [](const Port& input) { return input.range.has_value(); };
    if (std::all_of(recipe.inputs.begin(), recipe.inputs.end(), known)) return Ok();
    return Unsupported("no shapes were recorded, so its first call builds it");
  }
  const std::vector<Argument>& call = *arguments;
  TFTRT_TRY(CheckTypes(recipe, call));
  for (size_t i = 0; i < call.size(); ++i) {
    std::optional<Range>& range = recipe.inputs[i].range;
    const Ints shape(call[i].shape.begin(), call[i].shape.end());
    if (!range) {
      if (call[i].shape.overflowed() || Volume(call[i].shape) == 0 ||
          Volume(call[i].shape) > INT32_MAX) {
        return Unsupported("it is built for its first call with no empty or huge input");
      }
      range = Range{shape, shape};
    }
    if (MayHoldShape(call[i]) && range->min_values.empty() && range->min == shape &&
        range->max == shape) {
      int32_t values[kMostShapeValues];
      TFTRT_TRY(ReadValues(device, call[i], values));
      range->min_values = range->max_values = Ints(values, values + Volume(call[i].shape));
    }
  }
  return Ok();
}

}  // namespace

Status Loader::LoadSaved(const File& file, Switches switches) {
  const Host& host = file.built_for;
  TFTRT_TRY(file.plan_damage);
  if (file.plan.empty()) return Ok();
  if (host.capability != device_.gpu.capability) {
    return Unsupported("it was built for ", host.gpu, " (sm_", host.capability, "), and this is ",
                       device_.gpu.name, " (sm_", device_.gpu.capability, ")");
  }
  if (host.tensorrt != trt::Attached()->version) {
    return Unsupported("it was built by TensorRT ", Release(host.tensorrt), ", and this is ",
                       Release(trt::Attached()->version));
  }
  if (host.tf32 && !switches.tf32 && file.recipe.precision == "FP32" &&
      host.capability >= kFirstWithTf32) {
    return Unsupported("it was built with TF32, which is now off");
  }
  if (switches.deterministic && !host.deterministic && !FindSerialized(file.onnx).empty()) {
    return Unsupported("its plugins were built without op determinism, which is now on");
  }
  return Engine::Load(device_, file.recipe, file.plan, engine_);
}

Status Loader::Open(const Request& request, std::string& bytes, File& file) {
  TFTRT_TRY(request.read_file(bytes));
  if (const Status status = Parse(bytes, file); !status.ok()) {
    return Invalid("its file cannot be used: ", status.message());
  }
  outcome_.name = file.recipe.name;
  TFTRT_TRY(trt::Load());
  if (!std::exchange(saved_tried_, true)) {
    outcome_.misfit = LoadSaved(file, request.switches).message();
  }
  return Ok();
}

Status Loader::BuildNow(const Request& request, const File& file) {
  const std::string& name = file.recipe.name;
  if (request.call) {
    const std::string why = outcome_.misfit.empty() ? "none was saved" : outcome_.misfit;
    LogError(name, Unsupported("building the engine, since ", why));
  }
  if (file.recipe.precision == "INT8" && file.calibration.empty()) {
    LogError(name, Unsupported("it was never calibrated, so it is built in FP16"));
  }
  Built built;
  TFTRT_TRY(Build(device_, request.switches, file, request.read_variable, {}, built));
  outcome_.built = true;
  return Engine::Load(device_, file.recipe, built.plan, engine_);
}

// The general engine takes the calls of one that fails.
void Loader::LoadSpecialized(const Request& request, const File& file) {
  for (std::string_view stored : file.specialized) {
    Request inner = request;
    inner.read_file = [stored](std::string& bytes) { return bytes = stored, Ok(); };
    inner.call = nullptr;
    const Outcome outcome = specialized_.emplace_back(device_).Load(inner);
    if (!outcome.engine && request.call) {
      LogError(outcome_.name, Unsupported("a specialized engine is not used: ", outcome.error));
    }
    outcome_.specialized.push_back(outcome);
  }
}

Engine* Loader::SpecializedFor(const std::vector<Argument>& arguments) const {
  for (const Loader& each : specialized_) {
    if (each.engine() && each.engine()->Takes(arguments)) return each.engine();
  }
  return nullptr;
}

Outcome Loader::Load(const Request& request) {
  std::lock_guard lock(mutex_);
  auto settled = [&] { return engine_ || !outcome_.error.empty(); };
  auto forbidden = [&] {
    return request.building == Building::kNever ||
           (request.building == Building::kIfNoneSaved && !outcome_.misfit.empty());
  };
  std::string bytes;
  File file;
  if (!settled() && !(saved_tried_ && forbidden())) {
    outcome_.error = Open(request, bytes, file).message();
  }
  if (!settled()) {
    Outcome for_now = outcome_;
    if (forbidden()) {
      for_now.error = (outcome_.misfit.empty() ? "no plan was saved" : outcome_.misfit) +
                      ", and building is turned off";
      return for_now;
    }
    if (const Status status = FillRanges(device_, request.call, file.recipe); !status.ok()) {
      for_now.error = status.message();
      for_now.deferred = true;
      return for_now;
    }
    outcome_.error = BuildNow(request, file).message();
  }
  if (engine_) LoadSpecialized(request, file);  // The file is empty if it was ready before.
  ready_.store(outcome_.engine = engine_.get(), std::memory_order_release);
  return outcome_;
}

}  // namespace tftrt::engine
