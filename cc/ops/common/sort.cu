#include <cub/device/device_radix_sort.cuh>

#include "cc/core/cuda.cuh"
#include "cc/ops/common/sort.h"

namespace tftrt {

template <class Key>
PairSorter<Key>::PairSorter(Arena& arena, int64_t size)
    : size(size),
      keys(arena.Take<Key>(size)),
      spare_keys(arena.Take<Key>(size)),
      values(arena.Take<uint32_t>(size)),
      spare_values(arena.Take<uint32_t>(size)) {
  cub::DoubleBuffer<Key> no_keys;
  cub::DoubleBuffer<uint32_t> no_values;
  // If this query fails, Run fails in the same way and reports it.
  cub::DeviceRadixSort::SortPairs(nullptr, scratch_bytes, no_keys, no_values,
                                  static_cast<uint32_t>(size));
  scratch = arena.Take<char>(scratch_bytes);
}

template <class Key>
Status PairSorter<Key>::Run(Gpu& gpu, int bits) {
  cub::DoubleBuffer<Key> key_buffers(keys, spare_keys);
  cub::DoubleBuffer<uint32_t> value_buffers(values, spare_values);
  TFTRT_TRY(
      Check(cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, key_buffers, value_buffers,
                                            static_cast<uint32_t>(size), 0, bits, StreamOf(gpu))));
  if (key_buffers.Current() != keys) std::swap(keys, spare_keys);
  if (value_buffers.Current() != values) std::swap(values, spare_values);
  return Ok();
}

template struct PairSorter<uint32_t>;
template struct PairSorter<uint64_t>;

}  // namespace tftrt
