#include "cc/ops/combined_nms/combined_nms.h"

#include <vector>

namespace tftrt {
namespace {

void MergeImage(const Merge& merge, int64_t image) {
  std::vector<Scored> slots;
  int filled = 0;
  for (int slot = 0; slot < merge.Slots(); ++slot) {
    slots.push_back(merge.Slot(image, slot));
    filled += slots.back().item >= 0;
  }
  std::sort(slots.begin(), slots.end(), [](Scored a, Scored b) { return a.score > b.score; });
  const int count = merge.counts[image] = merge.Count(filled);
  for (int64_t row = 0; row < count; ++row) merge.Write(image, row, slots[row]);
  for (int64_t row = count; row < merge.size; ++row) merge.Fill(image, row, 0);
}

}  // namespace

Status CombinedNms::Run(Cpu& cpu, const Args& args) const {
  Arena measure;
  Problem(measure, args);
  std::vector<char> memory(measure.bytes());
  Arena arena(memory.data());
  const Merge merge = Problem(arena, args);
  if (*merge.limit < 0) return Invalid("max_total_size is ", *merge.limit, "; pass 0 or more");
  TFTRT_TRY(Suppress(cpu, merge.lists));
  cpu.ParallelFor(merge.lists.images, 100 * int64_t{merge.Slots()}, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) MergeImage(merge, i);
  });
  return Ok();
}

TFTRT_OPS_REGISTER(CombinedNms);

}  // namespace tftrt
