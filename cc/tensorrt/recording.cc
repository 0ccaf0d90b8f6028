#include "cc/tensorrt/recording.h"

#include "cc/core/log.h"
#include "cc/tensorrt/plugin.h"

namespace tftrt::trt {

Recording::Recording(StreamMemory& memory, std::vector<Binding> inputs,
                     std::vector<Binding> outputs)
    : memory_(memory),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      courier_(Courier::New()) {}

Recording::~Recording() = default;

void Recording::Adopt(Parts parts) {
  context_ = std::move(parts.context);
  courier_ = std::move(parts.courier);
}

Recording::Parts Recording::Dismantle() {
  (void)WaitFor(memory_.stream());  // A stream that has failed runs nothing more.
  graph_.reset();
  return {std::move(context_), std::move(courier_)};
}

Status Recording::OpenCopy(std::string_view plan, int profile, ILogger& logger) {
  if (!copy_.Load(plan, logger, &memory_).ok()) {
    return Unsupported("TensorRT could not load a copy of the engine");
  }
  return Open(copy_.engine(), profile);
}

Status Recording::Open(const ICudaEngine* engine, int profile) {
  if (!context_) TFTRT_TRY(NewContext(engine, profile, memory_, context_));
  for (const Binding& input : inputs_) {
    if (!SetInputShape(context_.get(), input.name.c_str(), ToDims(input.shape))) {
      return Unsupported("the engine does not take the shape ", input.shape);
    }
  }
  for (Binding& output : outputs_) {
    const Dims dims = ShapeOfTensor(context_.get(), output.name.c_str());
    if (!IsKnown(dims)) return Unsupported("an output has no known shape");
    output.shape = ToExtents(dims);
  }
  return Ok();
}

Status Recording::Stage(const std::vector<const void*>& inputs) {
  std::vector<Transfer> transfers;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    transfers.push_back(inputs_[i].In(buffers_[i].get(), inputs[i]));
  }
  return courier_->Copy(memory_.stream(), std::move(transfers));
}

Status Recording::Record(const std::vector<const void*>& inputs, void* scratch) {
  for (const auto* bindings : {&inputs_, &outputs_}) {
    for (const Binding& binding : *bindings) {
      TFTRT_TRY(Allocate(memory_, binding.bytes(), buffers_.emplace_back()));
      if (!SetAddress(context_.get(), binding.name.c_str(), buffers_.back().get())) {
        return Unsupported("the engine has no tensor ", binding.name);
      }
    }
  }
  SetScratch(context_.get(), scratch);
  TFTRT_TRY(Stage(inputs));
  TFTRT_TRY(WaitFor(memory_.stream()));
  bool has_run = false;
  return CudaGraph::Capture(
      [&](void* stream) {
        plugins_.clear();
        temporaries_.clear();
        const ListPluginRuns listing(plugins_);
        const KeepFreed keeping(temporaries_, /*capturing=*/std::exchange(has_run, true));
        const MessageScope errors;
        if (EnqueueEngine(context_.get(), static_cast<CUstream_st*>(stream))) return Ok();
        return Unsupported("TensorRT could not enqueue it (", errors.Summary("no reason"), ")");
      },
      graph_);
}

Status Recording::Replay(const std::vector<const void*>& inputs,
                         const std::vector<void*>& outputs) {
  TFTRT_TRY(Stage(inputs));
  TFTRT_TRY(graph_->Launch(memory_.stream()));
  for (const OpSpec* spec : plugins_) spec->plugin_runs.fetch_add(1, std::memory_order_relaxed);
  std::vector<Transfer> transfers;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    transfers.push_back(outputs_[i].Out(outputs[i], buffers_[inputs_.size() + i].get()));
  }
  return courier_->Copy(memory_.stream(), std::move(transfers));
}

}  // namespace tftrt::trt
