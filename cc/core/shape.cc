#include "cc/core/shape.h"

namespace tftrt {
namespace {

// Saturates, so that an absurd size is refused as too large and never wraps to a small one.
int64_t Fold(DimOp op, int64_t a, int64_t b) {
  int64_t result;
  switch (op) {
    case DimOp::kAdd:
      return __builtin_add_overflow(a, b, &result) ? INT64_MAX : result;
    case DimOp::kSub:
      return __builtin_sub_overflow(a, b, &result) ? INT64_MAX : result;
    case DimOp::kMul:
      return __builtin_mul_overflow(a, b, &result) ? INT64_MAX : result;
    case DimOp::kFloorDiv:
      return b > 0 ? a / b - (a % b < 0) : -1;
    case DimOp::kMin:
      return std::min(a, b);
    case DimOp::kMax:
      break;
  }
  return std::max(a, b);
}

}  // namespace

Dim Dim::Symbol(const void* symbol, DimAlgebra* algebra) {
  Dim dim(-1);
  dim.known_ = false;
  dim.symbol_ = symbol;
  dim.algebra_ = symbol ? algebra : nullptr;
  return dim;
}

Dim Dim::Apply(DimOp op, const Dim& a, const Dim& b) {
  if (a.known_ && b.known_) return Fold(op, a.value_, b.value_);
  if ((op == DimOp::kAdd || op == DimOp::kSub) && b.Is(0)) return a;
  if ((op == DimOp::kMul || op == DimOp::kFloorDiv) && b.Is(1)) return a;
  if (op == DimOp::kMul && a.Is(1)) return b;
  if (op == DimOp::kMul && (a.Is(0) || b.Is(0))) return 0;

  if ((!a.known_ && !a.algebra_) || (!b.known_ && !b.algebra_)) return Unknown();
  DimAlgebra* algebra = a.known_ ? b.algebra_ : a.algebra_;
  auto term = [&](const Dim& d) { return d.known_ ? algebra->Constant(d.value_) : d.symbol_; };
  return Symbol(algebra->Apply(op, term(a), term(b)), algebra);
}

}  // namespace tftrt
