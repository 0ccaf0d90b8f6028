#include "cc/core/cuda.cuh"
#include "cc/ops/segment_reduce/segment_reduce.h"

namespace tftrt {

Status SegmentReduce::Run(Gpu& gpu, const Args& args) const {
  return RunSegmentReduce(gpu, *this, args);
}

}  // namespace tftrt
