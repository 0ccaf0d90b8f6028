// A stable radix sort on the GPU. It has a file of its own because CUB is slow to compile.
#pragma once

#include "cc/core/device.h"

namespace tftrt {

// Key is uint32_t or uint64_t. Fill `keys` and `values`, call Run, and read them back.
template <class Key>
struct PairSorter {
  PairSorter(Arena& arena, int64_t size);

  // Orders the pairs by the low `bits` of their keys. The spare buffers are free afterwards.
  Status Run(Gpu& gpu, int bits);

  int64_t size;
  Key *keys, *spare_keys;
  uint32_t *values, *spare_values;
  size_t scratch_bytes = 0;
  void* scratch;
};

// Positions are sorted as uint32_t, and all ones marks an empty slot.
inline constexpr int64_t kMaxSortSize = int64_t{UINT32_MAX} - 1;

}  // namespace tftrt
