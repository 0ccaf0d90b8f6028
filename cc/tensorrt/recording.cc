#include "cc/tensorrt/recording.h"

#include "cc/tensorrt/library.h"
#include "cc/tensorrt/plugin.h"

namespace tftrt::trt {

Status Allocate(IGpuAllocator& allocator, size_t bytes, DeviceMemory& memory) {
  memory = {allocator.allocate(std::max<size_t>(bytes, 1), Arena::kAlignment, 0), {&allocator}};
  return memory ? Ok() : Unsupported("the GPU has no room for ", bytes, " more bytes");
}

Status Recording::Load(std::string_view plan, int profile, ILogger& logger,
                       IGpuAllocator& allocator, std::vector<Binding> inputs,
                       std::vector<Binding> outputs) {
  inputs_ = std::move(inputs), outputs_ = std::move(outputs);
  runtime_ = NewRuntime(logger);
  if (!runtime_) return Internal("TensorRT gave no runtime");
  SetAllocator(runtime_.get(), &allocator);
  engine_.reset(DeserializeEngine(runtime_.get(), plan.data(), plan.size(), nullptr));
  if (engine_) context_.reset(CreateBareContext(engine_.get()));
  if (!context_ || (profile > 0 && !ChooseProfile(context_.get(), profile))) {
    return Unsupported("TensorRT could not load a copy of the engine");
  }

  for (const Binding& input : inputs_) {
    Dims dims{input.shape.size(), {}};
    std::copy(input.shape.begin(), input.shape.end(), dims.d);
    if (!SetInputShape(context_.get(), input.name.c_str(), dims)) {
      return Unsupported("the engine does not take the shape ", input.shape);
    }
  }
  for (Binding& output : outputs_) {
    const Dims dims = ShapeOfTensor(context_.get(), output.name.c_str());
    if (dims.nbDims < 0 || std::any_of(dims.d, dims.d + dims.nbDims, [](int d) { return d < 0; })) {
      return Unsupported("an output has no known shape");
    }
    for (int d = 0; d < dims.nbDims; ++d) output.shape.push_back(dims.d[d]);
  }
  allocator_ = &allocator;
  return Ok();
}

Status Recording::Stage(void* stream, const std::vector<const void*>& inputs) const {
  std::vector<Transfer> transfers;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    transfers.push_back({buffers_[i].get(), inputs[i], inputs_[i].bytes()});
  }
  return CopyAll(stream, transfers);
}

Status Recording::Record(void* stream, const std::vector<const void*>& inputs, void* scratch) {
  for (const auto* bindings : {&inputs_, &outputs_}) {
    for (const Binding& binding : *bindings) {
      TFTRT_TRY(Allocate(*allocator_, binding.bytes(), buffers_.emplace_back()));
      if (!SetAddress(context_.get(), binding.name.c_str(), buffers_.back().get())) {
        return Unsupported("the engine has no tensor ", binding.name);
      }
    }
  }
  SetScratch(context_.get(), scratch);
  TFTRT_TRY(Stage(stream, inputs));
  TFTRT_TRY(WaitFor(stream));
  return CudaGraph::Capture(
      [&](void* capturing) {
        plugins_.clear();
        const ListPluginRuns listing(plugins_);
        return EnqueueEngine(context_.get(), static_cast<CUstream_st*>(capturing))
                   ? Ok()
                   : Unsupported("TensorRT could not enqueue it");
      },
      graph_);
}

Status Recording::Replay(void* stream, const std::vector<const void*>& inputs,
                         const std::vector<void*>& outputs) const {
  TFTRT_TRY(Stage(stream, inputs));
  TFTRT_TRY(graph_->Launch(stream));
  for (const OpSpec* spec : plugins_) spec->plugin_runs.fetch_add(1, std::memory_order_relaxed);
  std::vector<Transfer> transfers;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    transfers.push_back({outputs[i], buffers_[inputs_.size() + i].get(), outputs_[i].bytes()});
  }
  return CopyAll(stream, transfers);
}

}  // namespace tftrt::trt
