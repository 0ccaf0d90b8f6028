// The kernels behind compiler/engines/build.py. They are ops so that they get TensorFlow's GPU
// and its memory. Each tells what happened in JSON, and raises only for malformed arguments.
#include "cc/core/json.h"
#include "cc/engine/builder.h"
#include "cc/engine/tensorflow/gpu.h"
#include "cc/engine/tensorflow/hosting.h"
#include "cc/engine/tensorflow/keeper.h"
#include "cc/tensorflow/bridge.h"

namespace tftrt::tf {
namespace {

absl::Status SetText(OpKernelContext* context, int index, std::string_view text) {
  TfTensor* output;
  TF_RETURN_IF_ERROR(context->allocate_output(index, TensorShape(), &output));
  output->scalar<tstring>()().assign(text.data(), text.size());
  return absl::OkStatus();
}

std::vector<std::string_view> Texts(const TfTensor& tensor) {
  std::vector<std::string_view> texts;
  const auto all = tensor.flat<tstring>();
  for (int64_t i = 0; i < all.size(); ++i) texts.emplace_back(all(i).data(), all(i).size());
  return texts;
}

Json Describe(const engine::Outcome& outcome) {
  const char* state = outcome.engine     ? (outcome.built ? "built" : "loaded")
                      : outcome.deferred ? "deferred"
                                         : "failed";
  Json::Array specialized;
  for (const engine::Outcome& each : outcome.specialized) specialized.push_back(Describe(each));
  return Json::Object{{"name", outcome.name},
                      {"state", state},
                      {"reason", outcome.misfit},
                      {"error", outcome.error},
                      {"specialized", specialized}};
}

void PrepareToRecord(const engine::Outcome& outcome) {
  for (const engine::Outcome& each : outcome.specialized) PrepareToRecord(each);
  if (outcome.engine) outcome.engine->PrepareToRecord();
}

class Prepare final : public OpKernel {
 public:
  explicit Prepare(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("rebuild", &rebuild_));
    OP_REQUIRES_OK(context, context->GetAttr("will_record", &will_record_));
    OP_REQUIRES_OK(context, context->GetAttr("general_only", &caller_.general_only));
    std::string fast_calls;
    OP_REQUIRES_OK(context, context->GetAttr("fast_calls", &fast_calls));
    if (fast_calls != "saved") caller_.fast_calls = fast_calls == "on";
  }

  void Compute(OpKernelContext* context) override {
    const auto fallback = context->input(1).flat<tstring>();
    OP_REQUIRES(context, fallback.size() == 1,
                absl::InvalidArgumentError("give one fallback name"));
    Caller caller = caller_;
    caller.fallback = fallback(0);
    const Sources sources = SourcesIn(*context, /*first_variable=*/2);
    std::shared_ptr<const SharedEngine> shared;
    engine::Outcome outcome;
    outcome.error = SharedEngine::Of(context, sources, caller, shared).message();
    OP_REQUIRES_OK(context, OutputKeeper(context, 0, shared));
    if (shared) {
      const auto building = rebuild_ ? engine::Building::kIfNeeded : engine::Building::kIfNoneSaved;
      outcome = shared->Load(context, sources, building, nullptr);
    }
    if (will_record_) PrepareToRecord(outcome);
    OP_REQUIRES_OK(context, SetText(context, 1, Describe(outcome).Reply()));
  }

 private:
  bool rebuild_, will_record_;
  Caller caller_;
};

class Build final : public OpKernel {
 public:
  explicit Build(OpKernelConstruction* context) : OpKernel(context) {
    std::vector<TensorShape> shapes;
    OP_REQUIRES_OK(context, context->GetAttr("batch_shapes", &shapes));
    for (const TensorShape& shape : shapes) {
      const auto sizes = shape.dim_sizes();
      batch_shapes_.emplace_back(sizes.begin(), sizes.end());
    }
  }

  void Compute(OpKernelContext* context) override {
    engine::Built built;
    std::vector<std::string> layers;
    Hosting hosting(context);  // For calibration.
    const tftrt::Status status = Run(context, built, layers);
    const engine::Host& host = built.host;
    const Json answer(
        status.ok() ? Json::Object{{"layers", layers},
                                   {"host", Json::Object{{"gpu", host.gpu},
                                                         {"capability", host.capability},
                                                         {"tensorrt", host.tensorrt},
                                                         {"tf32", host.tf32},
                                                         {"deterministic", host.deterministic}}}}
                    : Json::Object{{"error", status.message()}, {"node", built.failed_node}});
    OP_REQUIRES_OK(context, SetText(context, 0, built.plan));
    OP_REQUIRES_OK(context, SetText(context, 1, built.calibration));
    OP_REQUIRES_OK(context, SetText(context, 2, answer.Reply()));
  }

 private:
  tftrt::Status Run(OpKernelContext* context, engine::Built& built,
                    std::vector<std::string>& layers) const {
    const auto files = Texts(context->input(0)), variables = Texts(context->input(1)),
               types = Texts(context->input(2)), inputs = Texts(context->input(3));
    if (files.size() != 1 || variables.size() != types.size()) {
      return Invalid("it takes one file, and a type for each variable");
    }
    engine::File file;
    TFTRT_TRY(engine::Parse(files[0], file));
    engine::Batches batches{batch_shapes_};
    for (std::string_view input : inputs) {
      if (batches.data.empty() || batches.data.back().size() == batch_shapes_.size()) {
        batches.data.emplace_back();
      }
      batches.data.back().push_back(input);
    }
    auto read = [&](size_t index, engine::Variable& variable) {
      const auto type = index < types.size() ? DTypeNamed(types[index]) : std::nullopt;
      if (!type)
        return Invalid("variable ", index, " is missing, or has a type that no engine takes");
      variable = {*type, std::string(variables[index])};
      return Ok();
    };
    engine::Device* device;
    TFTRT_TRY(DeviceOf(context, device));
    TFTRT_TRY(engine::Build(*device, CurrentSwitches(), file, read, batches, built));
    std::shared_ptr<engine::Engine> loaded;  // What is saved must also load.
    TFTRT_TRY(engine::Engine::Load(*device, file.recipe, built.plan, loaded));
    layers = loaded->Layers();
    return Ok();
  }

  std::vector<Ints> batch_shapes_;
};

REGISTER_KERNEL_BUILDER(Name("TftrtPrepareEngine")
                            .Device(DEVICE_GPU)
                            .HostMemory("file")
                            .HostMemory("fallback_name")
                            .HostMemory("variables")
                            .HostMemory("engine")
                            .HostMemory("outcome"),
                        Prepare);

REGISTER_KERNEL_BUILDER(Name("TftrtBuildEngine")
                            .Device(DEVICE_GPU)
                            .HostMemory("file")
                            .HostMemory("variables")
                            .HostMemory("variable_types")
                            .HostMemory("batches")
                            .HostMemory("plan")
                            .HostMemory("calibration")
                            .HostMemory("outcome"),
                        Build);

}  // namespace
}  // namespace tftrt::tf
