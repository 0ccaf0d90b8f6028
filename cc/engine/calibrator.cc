#include "cc/engine/calibrator.h"

#include "cc/core/device.h"
#include "cc/engine/purpose.h"

namespace tftrt::engine {

Calibrator::Calibrator(Device& device, std::vector<Input> inputs, const Batches& batches,
                       std::string_view cache)
    : device_(device),
      inputs_(std::move(inputs)),
      batches_(batches),
      buffers_(inputs_.size()),
      cache_(batches.data.empty() ? cache : "") {}

Status Calibrator::Provide(const char* name, void*& address) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].name != name) continue;
    const std::string_view bytes = batches_.data[next_][i];
    address = const_cast<char*>(bytes.data());
    if (inputs_[i].on_host) return Ok();
    if (!buffers_[i]) TFTRT_TRY(trt::Allocate(device_.memory, bytes.size(), buffers_[i]));
    Gpu gpu{device_.memory.stream()};
    TFTRT_TRY(CopyOnGpu(gpu, address = buffers_[i].get(), bytes.data(), bytes.size()));
    return WaitFor(gpu.stream);
  }
  return Internal("calibration asked for the unknown input ", name);
}

bool Calibrator::getBatch(void** addresses, const char** names, int32_t count) noexcept {
  CurrentPurpose() = Purpose::kTimingTactics;
  if (next_ == batches_.data.size()) return false;
  for (int i = 0; i < count && status_.ok(); ++i) status_ = Provide(names[i], addresses[i]);
  ++next_;
  if (status_.ok()) CurrentPurpose() = Purpose::kCalibrating;  // Until it asks for another.
  return status_.ok();
}

const void* Calibrator::readCalibrationCache(size_t& size) noexcept {
  size = cache_.size();
  return cache_.empty() ? nullptr : cache_.data();
}

void Calibrator::writeCalibrationCache(const void* bytes, size_t size) noexcept {
  cache_.assign(static_cast<const char*>(bytes), size);
}

}  // namespace tftrt::engine
