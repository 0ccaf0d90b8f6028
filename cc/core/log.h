// Failures that have no caller to return to, such as those inside TensorRT's callbacks.
#pragma once

#include <string>
#include <vector>

#include "cc/core/macros.h"
#include "cc/core/status.h"

namespace tftrt {

// Keeps a message for TakeMessages. Only the latest few are held.
TFTRT_API void Remember(std::string message);

// Remembers the failure and prints it to standard error.
TFTRT_API void LogError(const std::string& source, const Status& status);

TFTRT_API std::vector<std::string> TakeMessages();

}  // namespace tftrt
