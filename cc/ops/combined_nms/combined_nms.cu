#include "cc/core/cuda.cuh"
#include "cc/ops/combined_nms/combined_nms.h"
#include "cc/ops/combined_nms/introsort.cuh"

namespace tftrt {
namespace {

constexpr int kThreads = 512;

struct Scratch {
  Scratch(Arena& arena, const Suppression& p)
      : room(p.classes * p.size),
        slots(arena.Take<Scored>(p.images * room)),
        places(arena.Take<int32_t>(2 * p.images * room)) {}

  int64_t room;
  Scored* slots;
  int32_t* places;
};

__global__ void __launch_bounds__(kThreads) MergeKernel(Merge merge, Scratch scratch) {
  const int64_t image = blockIdx.x;
  int32_t* places = scratch.places + 2 * image * scratch.room;
  const BlockIntrosort<kThreads> sort{scratch.slots + image * scratch.room, places,
                                      places + scratch.room, merge.Slots()};
  int filled = 0;
  for (int start = 0; start < sort.size; start += kThreads) {
    const int slot = start + threadIdx.x;
    if (slot < sort.size) sort.items[slot] = merge.Slot(image, slot);
    filled += __syncthreads_count(slot < sort.size && sort.items[slot].item >= 0);
  }
  const int count = merge.Count(filled);
  sort.Run(count, [&](int row, Scored slot) { merge.Write(image, row, slot); });
  for (int64_t row = count + threadIdx.x; row < merge.size; row += kThreads) {
    merge.Fill(image, row, 0);
  }
  if (threadIdx.x == 0) merge.counts[image] = count;
}

}  // namespace

void CombinedNms::Workspace(Arena& arena, const Args& args) const {
  const Merge merge = Problem(arena, args);
  Scratch(arena, merge.lists);
  SuppressionWorkspace(arena, merge.lists);
}

Status CombinedNms::Run(Gpu& gpu, const Args& args) const {
  const Merge merge = Problem(gpu.workspace, args);
  const Scratch scratch(gpu.workspace, merge.lists);
  TFTRT_TRY(Suppress(gpu, merge.lists));
  return Launch(gpu, {merge.lists.images, kThreads}, MergeKernel, merge, scratch);
}

}  // namespace tftrt
