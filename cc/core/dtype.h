// Element types, at run time and at compile time, and the step from one to the other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "cc/core/half.h"
#include "cc/core/status.h"

namespace tftrt {

// kInt8 is TensorRT's quantized float: see Precision::kInt8.
enum class DType { kFloat32, kFloat16, kBFloat16, kFloat64, kInt32, kInt64, kBool, kInt8 };

inline constexpr int kDTypeCount = 8;

constexpr const char* Name(DType type) {
  constexpr const char* kNames[] = {"float32", "float16", "bfloat16", "float64",
                                    "int32",   "int64",   "bool",     "int8"};
  return kNames[static_cast<int>(type)];
}

constexpr size_t SizeOf(DType type) {
  constexpr size_t kSizes[] = {4, 2, 2, 8, 4, 8, 1, 1};
  return kSizes[static_cast<int>(type)];
}

constexpr bool IsFloat(DType type) { return type <= DType::kFloat64; }

inline std::optional<DType> DTypeNamed(std::string_view name) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (name == Name(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  return std::nullopt;
}

template <class T>
inline constexpr bool kIsElement =
    kIs16BitFloat<T> || std::is_same_v<T, float> || std::is_same_v<T, double> ||
    std::is_same_v<T, int32_t> || std::is_same_v<T, int64_t> || std::is_same_v<T, bool> ||
    std::is_same_v<T, int8_t>;

template <class T>
constexpr DType DTypeOf() {
  if (std::is_same_v<T, float>) return DType::kFloat32;
  if (std::is_same_v<T, Half>) return DType::kFloat16;
  if (std::is_same_v<T, BFloat16>) return DType::kBFloat16;
  if (std::is_same_v<T, double>) return DType::kFloat64;
  if (std::is_same_v<T, int32_t>) return DType::kInt32;
  if (std::is_same_v<T, int64_t>) return DType::kInt64;
  if (std::is_same_v<T, bool>) return DType::kBool;
  static_assert(kIsElement<T>,
                "tensors hold float, Half, BFloat16, double, int32_t, int64_t or bool");
  return DType::kInt8;
}

template <class... Ts>
struct TypeList {};

using FloatTypes = TypeList<float, Half, BFloat16, double>;
using IndexTypes = TypeList<int32_t, int64_t>;
using NumberTypes = TypeList<float, Half, BFloat16, double, int32_t, int64_t>;
using AllTypes = TypeList<float, Half, BFloat16, double, int32_t, int64_t, bool>;

// Calls `body(T{})` for the T in the list that `type` names, and returns its Status.
template <class... Ts, class Body>
Status Dispatch(TypeList<Ts...>, DType type, Body&& body) {
  Status status;
  if (((type == DTypeOf<Ts>() && (void(status = body(Ts{})), true)) || ...)) return status;
  return Unsupported("no kernel takes ", Name(type));
}

// Calls `body` with an unsigned integer as wide as `type`, for kernels that only move elements.
template <class Body>
Status DispatchWidth(DType type, Body&& body) {
  switch (SizeOf(type)) {
    case 1:
      return body(uint8_t{});
    case 2:
      return body(uint16_t{});
    case 4:
      return body(uint32_t{});
    default:
      return body(uint64_t{});
  }
}

// Sums and products in which integers wrap around, where C++ leaves overflow undefined.
template <class T>
TFTRT_HD T WrappingAdd(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(std::make_unsigned_t<T>(a) + std::make_unsigned_t<T>(b));
  } else {
    return a + b;
  }
}

template <class T>
TFTRT_HD T WrappingMul(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(std::make_unsigned_t<T>(a) * std::make_unsigned_t<T>(b));
  } else {
    return a * b;
  }
}

// The larger value, or NaN if either is.
template <class T>
TFTRT_HD T MaxOrNan(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return ((b > a) | (b != b)) ? b : a;
}

template <class T>
TFTRT_HD T MinOrNan(T a, T b) {
  return ((b < a) | (b != b)) ? b : a;
}

}  // namespace tftrt
