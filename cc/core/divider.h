// Division by a value that is fixed for a whole kernel.
#pragma once

#include <cstdint>

#include "cc/core/macros.h"

namespace tftrt {

// Kernels use uint32_t offsets for tensors up to this size. The margin lets a grid run past the
// end without leaving the range in which Divider<uint32_t> is exact.
inline constexpr int64_t kMax32BitSize = (int64_t{1} << 31) - (1 << 24);

template <class Index>
struct Divider {
  Index divisor;

  Divider() = default;
  TFTRT_HD explicit Divider(int64_t value) : divisor(value > 0 ? value : 1) {}
  TFTRT_HD Index Quotient(Index n) const { return n / divisor; }
};

// A multiply and a shift (Granlund and Montgomery). Exact for operands below 2^31.
template <>
struct Divider<uint32_t> {
  uint32_t divisor, magic, shift;

  Divider() = default;
  TFTRT_HD explicit Divider(int64_t value) : divisor(value > 0 ? value : 1) {
#ifdef __CUDA_ARCH__
    shift = 32 - __clz(divisor - 1);
#else
    shift = divisor > 1 ? 32 - __builtin_clz(divisor - 1) : 0;
#endif
    magic = static_cast<uint32_t>((((uint64_t{1} << shift) - divisor) << 32) / divisor + 1);
  }
  TFTRT_HD uint32_t Quotient(uint32_t n) const {
#ifdef __CUDA_ARCH__
    return (__umulhi(n, magic) + n) >> shift;
#else
    return static_cast<uint32_t>((((uint64_t{n} * magic) >> 32) + n) >> shift);
#endif
  }
};

// Divides `n` in place and returns the remainder.
template <class Index>
TFTRT_HD Index Peel(Index& n, const Divider<Index>& by) {
  const Index quotient = by.Quotient(n), remainder = n - quotient * by.divisor;
  n = quotient;
  return remainder;
}

}  // namespace tftrt
