// Shapes: concrete ones for kernels, symbolic ones for shape rules.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <ostream>
#include <type_traits>

#include "cc/core/macros.h"
#include "cc/core/status.h"

namespace tftrt {

inline constexpr int kMaxRank = 8;
inline constexpr int kMaxPorts = 8;

// A vector that never allocates. Pushing past its capacity sets `overflowed`.
template <class T, int kCapacity>
class SmallVector {
 public:
  SmallVector() = default;
  SmallVector(std::initializer_list<T> items) {
    for (const T& item : items) push_back(item);
  }

  void push_back(const T& item) {
    if (size_ < kCapacity) {
      items_[size_++] = item;
    } else {
      overflowed_ = true;
    }
  }
  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool overflowed() const { return overflowed_; }
  T& operator[](int i) { return items_[i]; }
  const T& operator[](int i) const { return items_[i]; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }

 private:
  T items_[kCapacity] = {};
  int size_ = 0;
  bool overflowed_ = false;
};

template <class T, int kCapacity>
std::ostream& operator<<(std::ostream& out, const SmallVector<T, kCapacity>& items) {
  out << '[';
  for (int i = 0; i < items.size(); ++i) out << (i ? ", " : "") << items[i];
  return out << ']';
}

enum class DimOp { kAdd, kSub, kMul, kFloorDiv, kMin, kMax };

// Builds expressions over sizes that only the host framework knows.
class DimAlgebra {
 public:
  virtual const void* Constant(int64_t value) = 0;
  virtual const void* Apply(DimOp op, const void* a, const void* b) = 0;

 protected:
  ~DimAlgebra() = default;
};

// One dimension in a shape rule: a number, or a symbol for a size that is known only later.
// The same rule thus infers TensorFlow's static shapes, sizes outputs and writes TensorRT's
// shape expressions.
class TFTRT_API Dim {
 public:
  Dim(int64_t value = 0) : value_(value) {}

  // Without an algebra, arithmetic on the symbol gives an anonymous unknown.
  static Dim Symbol(const void* symbol, DimAlgebra* algebra = nullptr);
  static Dim Unknown() { return Symbol(nullptr); }
  static Dim Apply(DimOp op, const Dim& a, const Dim& b);

  bool known() const { return known_; }
  int64_t value() const { return value_; }
  const void* symbol() const { return symbol_; }
  bool Is(int64_t value) const { return known_ && value_ == value; }

 private:
  int64_t value_;
  bool known_ = true;
  const void* symbol_ = nullptr;
  DimAlgebra* algebra_ = nullptr;
};

inline Dim operator+(const Dim& a, const Dim& b) { return Dim::Apply(DimOp::kAdd, a, b); }
inline Dim operator-(const Dim& a, const Dim& b) { return Dim::Apply(DimOp::kSub, a, b); }
inline Dim operator*(const Dim& a, const Dim& b) { return Dim::Apply(DimOp::kMul, a, b); }
inline Dim FloorDiv(const Dim& a, const Dim& b) { return Dim::Apply(DimOp::kFloorDiv, a, b); }
inline Dim CeilDiv(const Dim& a, const Dim& b) { return FloorDiv(a + (b - 1), b); }
inline Dim Min(const Dim& a, const Dim& b) { return Dim::Apply(DimOp::kMin, a, b); }
inline Dim Max(const Dim& a, const Dim& b) { return Dim::Apply(DimOp::kMax, a, b); }

// Comparisons for checks. They are false until both sizes are known; the rule runs again then.
inline bool Differ(const Dim& a, const Dim& b) {
  return a.known() && b.known() && a.value() != b.value();
}
inline bool Exceeds(const Dim& a, const Dim& b) {
  return a.known() && b.known() && a.value() > b.value();
}

// A symbol cannot answer C++'s operators, so each is one error that says what to use.
template <class A, class B>
using IfDim = std::enable_if_t<std::is_same_v<A, Dim> || std::is_same_v<B, Dim>, bool>;

#define TFTRT_REFUSE(op, remedy)                                                               \
  template <class A, class B>                                                                  \
  IfDim<A, B> operator op(const A&, const B&) {                                                \
    static_assert(sizeof(A) == 0, "a Dim may be a symbol, so it has no " #op ". Use " remedy); \
    return false;                                                                              \
  }
TFTRT_REFUSE(==, "Differ(a, b), or a.Is(number)")
TFTRT_REFUSE(!=, "Differ(a, b)")
TFTRT_REFUSE(<, "Exceeds(b, a)")
TFTRT_REFUSE(>, "Exceeds(a, b)")
TFTRT_REFUSE(<=, "Exceeds(a, b) to refuse the opposite")
TFTRT_REFUSE(>=, "Exceeds(b, a) to refuse the opposite")
TFTRT_REFUSE(/, "FloorDiv(a, b) or CeilDiv(a, b)")
#undef TFTRT_REFUSE

inline std::ostream& operator<<(std::ostream& out, const Dim& dim) {
  return dim.known() ? out << dim.value() : out << '?';
}

using Shape = SmallVector<Dim, kMaxRank>;
using Shapes = SmallVector<Shape, kMaxPorts>;
using Extents = SmallVector<int64_t, kMaxRank>;

inline Dim Volume(const Shape& shape) {
  Dim volume = 1;
  for (const Dim& dim : shape) volume = volume * dim;
  return volume;
}

// The product of the extents in [begin, end).
inline int64_t Volume(const Extents& extents, int begin = 0, int end = kMaxRank) {
  uint64_t volume = 1;  // Unsigned: an empty tensor's other extents may multiply past 2^63.
  for (int i = begin; i < std::min(end, extents.size()); ++i) volume *= extents[i];
  return static_cast<int64_t>(volume);
}

inline Shape ToShape(const Extents& extents) {
  Shape shape;
  for (int64_t extent : extents) shape.push_back(extent);
  return shape;
}

inline Status CheckAxis(const char* name, int64_t axis, int rank) {
  if (axis >= -rank && axis < rank) return Ok();
  return Invalid(name, " ", axis, " is outside [", -rank, ", ", rank, ") for rank ", rank);
}

inline int WrapAxis(int64_t axis, int rank) {
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

template <class A, class B>
TFTRT_HD constexpr A DivUp(A a, B b) {
  return (a + b - 1) / b;
}

}  // namespace tftrt
