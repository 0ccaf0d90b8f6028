#include "cc/engine/engine.h"

#include "cc/core/log.h"
#include "cc/engine/builder.h"
#include "cc/engine/purpose.h"
#include "cc/tensorrt/library.h"

namespace tftrt::engine {
namespace {

constexpr size_t kContextBytes = 4 << 20;  // What a context takes beside scratch, on an H200.
constexpr int kBudgetParts = 8;  // Contexts are made ahead of need only within one of these.
constexpr size_t kScratchAlignment = 512;

bool Covers(const Range& range, const Extents& shape) {
  return !shape.overflowed() &&
         std::equal(shape.begin(), shape.end(), range.min.begin(), range.min.end(),
                    std::greater_equal()) &&
         std::equal(shape.begin(), shape.end(), range.max.begin(), std::less_equal());
}

trt::Binding BindingOf(const Executor::Tensor& tensor, const Extents& shape) {
  return {tensor.name, tensor.element_bytes, shape, tensor.wide, tensor.on_host};
}

}  // namespace

Status OfAnother() { return Invalid("its file is that of another engine"); }

Status CheckTypes(const Recipe& recipe, const std::vector<Argument>& arguments) {
  auto suits = [](const Port& port, const Argument& argument) {
    return port.type == argument.type;
  };
  const std::vector<Port>& ports = recipe.inputs;
  if (std::equal(ports.begin(), ports.end(), arguments.begin(), arguments.end(), suits))
    return Ok();
  return OfAnother();
}

Engine::Engine(Device& device, Recipe recipe)
    : device_(device),
      recipe_(std::move(recipe)),
      replays_(recipe_.name, [this](auto retired) { KeepSpare(retired->Dismantle()); }) {}

Status Engine::Load(Device& device, Recipe recipe, std::string_view plan,
                    std::shared_ptr<Engine>& engine) {
  // Any thread may be the last to hold it, while the GPU is still running it.
  const std::shared_ptr<Engine> made(new Engine(device, std::move(recipe)), [&device](Engine* old) {
    OnGpu(device.gpu.ordinal, [&] {
      (void)WaitFor(device.memory.stream());
      delete old;
    });
  });
  if (Status status = made->plan_.Load(plan, trt::Logger(), &device.memory); !status.ok()) {
    return Unsupported("TensorRT cannot load its plan (", status.message(), ")");
  }
  const trt::ICudaEngine* loaded = made->plan_.engine();
  TFTRT_TRY(
      trt::Allocate(device.memory, trt::ScratchBytes(loaded), made->scratch_, kScratchAlignment));
  TFTRT_TRY(made->executor_.Open(device, made->recipe_, loaded, made->scratch_.get()));
  engine = made;
  return Ok();
}

std::vector<std::string> Engine::Layers() const { return plan_.Layers(); }

bool Engine::Takes(const std::vector<Argument>& arguments) const {
  auto covers = [](const Port& port, const Argument& each) {
    return Covers(*port.range, each.shape);
  };
  const std::vector<Port>& ports = recipe_.inputs;
  return std::equal(ports.begin(), ports.end(), arguments.begin(), arguments.end(), covers);
}

Status Engine::CheckShapes(const std::vector<Argument>& arguments) const {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Port& port = recipe_.inputs[i];
    if (Covers(*port.range, arguments[i].shape)) continue;
    return Unsupported("its input ", port.name, " is outside the shapes that it was built for, ",
                       ToText(port.range->min), " to ", ToText(port.range->max));
  }
  return Ok();
}

Status Engine::Enqueue(const std::vector<Argument>& arguments, const MakeOutput& make_output) {
  TFTRT_TRY(CheckShapes(arguments));
  const MessageScope errors;
  std::lock_guard lock(replays_.turn());
  const Status status = executor_.Run(arguments, make_output);
  if (status.ok() || errors.messages().empty()) return status;
  return Unsupported(status.message(), " (", errors.Summary(""), ")");
}

std::vector<const void*> Engine::Addresses(const std::vector<Argument>& arguments) const {
  std::vector<const void*> addresses;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!executor_.inputs()[i].absent) addresses.push_back(arguments[i].data);
  }
  return addresses;
}

Status Engine::CheckReplayable() const {
  if (!recipe_.replayable) {
    return Unsupported("it has control flow, a size that depends on data, or a plugin that may ",
                       "work on the host");
  }
  for (const Executor::Tensor& input : executor_.inputs()) {
    if (input.is_value) return Unsupported("the values of an input decide a shape");
  }
  return executor_.has_values() ? Unsupported("an output is a shape") : Ok();
}

void Engine::PrepareToRecord() {
  if (!CheckReplayable().ok() || trt::TacticSourcesOfEngine(plan_.engine()) & kLibraryTactics)
    return;
  auto varies = [](const Port& port) { return port.range->min != port.range->max; };
  const bool any_varies = std::any_of(recipe_.inputs.begin(), recipe_.inputs.end(), varies);
  std::call_once(prepared_, [&] {
    for (int left = any_varies ? trt::Replays::kMostRecordings : 1; left > 0; --left) {
      std::list<Spare> made(1);
      if (!made.front().reservation.Add(kContextBytes, kBudgetParts).ok() ||
          !trt::NewContext(plan_.engine(), /*profile=*/0, device_.memory,
                           made.front().parts.context)
               .ok()) {
        return;
      }
      std::lock_guard lock(spares_mutex_);
      spares_.splice(spares_.end(), made);
    }
  });
}

// The recording that is about to be made reserves for it.
void Engine::KeepSpare(trt::Recording::Parts parts) {
  std::lock_guard lock(spares_mutex_);
  spares_.emplace_front().parts = std::move(parts);
}

void Engine::GiveSpare(trt::Recording& recording) {
  std::lock_guard lock(spares_mutex_);
  if (spares_.empty()) return;
  recording.Adopt(std::move(spares_.front().parts));
  spares_.pop_front();
}

Status Engine::Record(const std::vector<Argument>& arguments,
                      std::unique_ptr<trt::Recording>& recording) {
  if (!Takes(arguments)) return Unsupported("the engine does not cover these shapes");
  TFTRT_TRY(CheckReplayable());
  std::vector<trt::Binding> inputs, outputs;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Executor::Tensor& input = executor_.inputs()[i];
    if (Volume(arguments[i].shape) == 0) return Unsupported("an input is empty");
    if (!input.absent) inputs.push_back(BindingOf(input, arguments[i].shape));
  }
  for (const Executor::Tensor& output : executor_.outputs())
    outputs.push_back(BindingOf(output, {}));

  size_t staged = 0;
  TFTRT_TRY(trt::AddStagedBytes(inputs, staged));
  trt::Reservation reservation;
  TFTRT_TRY(reservation.Add(kContextBytes));
  if (trt::TacticSourcesOfEngine(plan_.engine()) & kLibraryTactics) {
    TFTRT_TRY(reservation.AddHandles());
  }
  replays_.CountAttempt();
  auto made = std::make_unique<trt::Recording>(device_.memory, inputs, outputs);
  GiveSpare(*made);
  TFTRT_TRY(made->Open(plan_.engine(), /*profile=*/0));
  TFTRT_TRY(trt::AddStagedBytes(made->outputs(), staged));
  TFTRT_TRY(reservation.Add(staged));

  std::lock_guard lock(replays_.turn());
  const WithPurpose purpose(Purpose::kRecording);
  TFTRT_TRY(made->Record(Addresses(arguments), scratch_.get()));
  replays_.Keep(reservation);
  recording = std::move(made);
  return Ok();
}

Status Engine::Replay(trt::Recording& recording, const std::vector<Argument>& arguments,
                      const MakeOutput& make_output) const {
  std::vector<void*> outputs(recipe_.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    TFTRT_TRY(make_output(i, recipe_.outputs[i].type, recording.outputs()[i].shape, outputs[i]));
  }
  return recording.Replay(Addresses(arguments), outputs);
}

Status Engine::Run(const std::vector<Argument>& arguments, const MakeOutput& make_output,
                   bool may_replay, bool deterministic) {
  TFTRT_TRY(CheckTypes(recipe_, arguments));
  auto too_deep = [](const Argument& argument) { return argument.shape.overflowed(); };
  if (!may_replay || std::any_of(arguments.begin(), arguments.end(), too_deep)) {
    return Enqueue(arguments, make_output);
  }
  trt::Replays::Key key{{}, deterministic};
  for (const Argument& each : arguments)
    key.first.emplace_back(each.shape.begin(), each.shape.end());
  Status status;
  bool tried = false;
  const bool replayed = replays_.Serve(
      key, [] { return true; },
      [&](auto& recording) {
        tried = true;
        return Record(arguments, recording);
      },
      [&](trt::Recording& recording) { status = Replay(recording, arguments, make_output); });
  if (replayed) return status;
  status = Enqueue(arguments, make_output);
  // A failed capture can leave an error in TensorRT's CUDA runtime, for its next call to find.
  if (tried && !status.ok()) status = Enqueue(arguments, make_output);
  replays_.Count(key);
  return status;
}

}  // namespace tftrt::engine
