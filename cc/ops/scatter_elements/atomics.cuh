// Atomic reductions on float, double, int32_t and int64_t, in global or shared memory.
#pragma once

#include "cc/core/cuda.cuh"
#include "cc/ops/scatter_elements/scatter.h"

namespace tftrt {

template <class T>
using SignedWord = std::conditional_t<sizeof(T) == 4, int, long long>;
template <class T>
using UnsignedWord = std::make_unsigned_t<SignedWord<T>>;

template <class T>
__device__ __forceinline__ void AtomicSum(T* target, T value) {
  if constexpr (std::is_integral_v<T>) {
    atomicAdd(reinterpret_cast<UnsignedWord<T>*>(target), static_cast<UnsignedWord<T>>(value));
  } else {
    atomicAdd(target, value);
  }
}

template <class T>
__device__ __forceinline__ void AtomicProduct(T* target, T value) {
  auto* word = reinterpret_cast<UnsignedWord<T>*>(target);
  for (UnsignedWord<T> seen = *word, expected = ~seen; seen != expected;) {
    expected = seen;
    seen =
        atomicCAS(word, expected, BitCast<UnsignedWord<T>>(WrappingMul(BitCast<T>(seen), value)));
  }
}

// `seen` is an earlier reading of the target. The target only moves one way, so an update that
// loses to `seen` needs no atomic, and most updates lose.
//
// Floats compare as signed integers when positive and in reverse as unsigned ones when negative.
// NaN is written as the pattern that beats every other, and a NaN in the data is left alone.
template <bool kMax, class T>
__device__ __forceinline__ void AtomicExtreme(T* target, T value, T seen) {
  using Signed = SignedWord<T>;
  using Unsigned = UnsignedWord<T>;
  Signed bits = BitCast<Signed>(value);
  if ((kMax ? value < seen : value > seen) || seen != seen || bits == BitCast<Signed>(seen)) return;
  if constexpr (!std::is_integral_v<T>) {
    if (value != value) bits = kMax ? static_cast<Signed>(~Unsigned{0} >> 1) : -1;
    if (bits < 0) {
      auto* word = reinterpret_cast<Unsigned*>(target);
      kMax ? atomicMin(word, static_cast<Unsigned>(bits))
           : atomicMax(word, static_cast<Unsigned>(bits));
      return;
    }
  }
  auto* word = reinterpret_cast<Signed*>(target);
  kMax ? atomicMax(word, bits) : atomicMin(word, bits);
}

template <Reduction kReduction>
inline constexpr bool kIsExtreme = kReduction == Reduction::kMin || kReduction == Reduction::kMax;

template <Reduction kReduction, class T>
__device__ __forceinline__ void AtomicReduce(T* target, T value) {
  if constexpr (kIsExtreme<kReduction>) {
    AtomicExtreme<kReduction == Reduction::kMax>(target, value, *target);
  } else if constexpr (kReduction == Reduction::kMul) {
    AtomicProduct(target, value);
  } else {
    AtomicSum(target, value);
  }
}

// Adds four neighbours in global memory with one atomic. Returns false where that cannot be done.
template <class T, int N>
__device__ __forceinline__ bool TryAtomicSumOfPack(T* target, const Pack<T, N>& values) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  if constexpr (std::is_same_v<T, float> && N == 4) {
    if (!Aligned(target)) return false;
    atomicAdd(reinterpret_cast<float4*>(target), BitCast<float4>(values));
    return true;
  }
#endif
  return false;
}

}  // namespace tftrt
