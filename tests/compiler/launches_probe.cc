// Counts the launches with which an engine's inputs are narrowed and moved.
#include "cc/core/stream.h"

// Enqueues the narrowing of `count` int64 tensors of one element each. Returns 0 on success.
extern "C" int narrow_each(void* stream, int32_t* to, const int64_t* from, int count) {
  std::vector<tftrt::Transfer> transfers;
  for (int i = 0; i < count; ++i) {
    transfers.push_back({to + i, from + i, sizeof *to, tftrt::Transfer::Change::kNarrow});
  }
  return !tftrt::CopyAll(stream, transfers).ok();
}
