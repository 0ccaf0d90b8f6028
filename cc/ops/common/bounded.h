// What ops with a bounded output and a count have in common.
#pragma once

#include "cc/core/attributes.h"
#include "cc/core/device.h"

namespace tftrt {

// The `size` attribute when none is given. The output then has room for the largest result, and
// nothing is written past the count.
inline constexpr int64_t kNoSize = -1;

inline Dim SizeOr(int64_t size, const Dim& bound) { return size == kNoSize ? bound : Dim(size); }

// A Scalar as the bits of one element of `type`.
inline uint64_t BitsOf(const Scalar& scalar, DType type) {
  uint64_t bits = 0;
  (void)Dispatch(AllTypes{}, type, [&](auto tag) {
    const auto value = scalar.As<decltype(tag)>();
    memcpy(&bits, &value, sizeof(value));
    return Ok();
  });
  return bits;
}

inline Status CheckIndexFits(DType out_type, int64_t largest) {
  if (out_type == DType::kInt64 || largest <= INT32_MAX) return Ok();
  return Invalid("out_type int32 cannot hold ", largest, "; pass out_type=tf.int64");
}

}  // namespace tftrt
