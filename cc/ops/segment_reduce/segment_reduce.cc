#include "cc/ops/segment_reduce/segment_reduce.h"

namespace tftrt {

Status SegmentReduce::Run(Cpu& cpu, const Args& args) const {
  return RunSegmentReduce(cpu, *this, args);
}

TFTRT_OPS_REGISTER(SegmentReduce);

}  // namespace tftrt
