// Why TensorRT is running plugins on this thread, for those that cannot serve every purpose alike.
#pragma once

#include <utility>

#include "cc/core/macros.h"

namespace tftrt::engine {

enum class Purpose { kAnswering, kRecording, kTimingTactics, kCalibrating };

TFTRT_API Purpose& CurrentPurpose();

class WithPurpose {
 public:
  explicit WithPurpose(Purpose purpose) : outer_(std::exchange(CurrentPurpose(), purpose)) {}
  WithPurpose(const WithPurpose&) = delete;
  ~WithPurpose() { CurrentPurpose() = outer_; }

 private:
  const Purpose outer_;
};

}  // namespace tftrt::engine
