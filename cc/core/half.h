// 16-bit floats as storage types. Arithmetic happens in float.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cc/core/macros.h"

namespace tftrt {

template <class To, class From>
TFTRT_HD To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

struct Half {
  uint16_t bits;

  Half() = default;

  // Rounds to nearest, ties to even. The host code has no branches, so loops over it vectorize.
  TFTRT_HD explicit Half(float value) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const uint32_t all = BitCast<uint32_t>(value), size = all & 0x7fffffffu;
    // Adding 0.5 leaves a subnormal half's digits, rounded, at the bottom of the float.
    const uint32_t tiny = BitCast<uint32_t>(BitCast<float>(size) + 0.5f) - 0x3f000000u;
    const uint32_t normal = (size - (112u << 23) + 0xfffu + ((size >> 13) & 1u)) >> 13;
    const uint32_t huge = size > 0x7f800000u ? 0x7e00u : 0x7c00u;
    const uint32_t is_tiny = -uint32_t{size < (113u << 23)};
    const uint32_t is_huge = -uint32_t{size >= (143u << 23)};
    bits = static_cast<uint16_t>((tiny & is_tiny) | (huge & is_huge) |
                                 (normal & ~(is_tiny | is_huge)) | ((all >> 16) & 0x8000u));
#endif
  }

  TFTRT_HD operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const uint32_t size = bits & 0x7fffu;
    const uint32_t tiny = BitCast<uint32_t>(static_cast<float>(static_cast<int>(size)) * 0x1p-24f);
    const uint32_t normal = (size << 13) + (size >= 0x7c00u ? 224u << 23 : 112u << 23);
    const uint32_t is_tiny = -uint32_t{size < 0x400u};
    return BitCast<float>((tiny & is_tiny) | (normal & ~is_tiny) | ((bits & 0x8000u) << 16));
#endif
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  TFTRT_HD explicit BFloat16(float value) {
    const uint32_t all = BitCast<uint32_t>(value);
    bits = value != value ? 0x7fc0u : (all + 0x7fffu + ((all >> 16) & 1u)) >> 16;
  }

  TFTRT_HD operator float() const { return BitCast<float>(uint32_t{bits} << 16); }
};

template <class T>
inline constexpr bool kIs16BitFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

// The type in which to compute with values stored as T.
template <class T>
using Wide = std::conditional_t<kIs16BitFloat<T>, float, T>;

}  // namespace tftrt
