#include "cc/engine/purpose.h"

namespace tftrt::engine {

Purpose& CurrentPurpose() {
  thread_local Purpose purpose = Purpose::kAnswering;
  return purpose;
}

}  // namespace tftrt::engine
